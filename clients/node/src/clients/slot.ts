import type { Key } from "../key.js";

const SLOTS = 16384;
const XMODEM_POLYNOMIAL = 0x1021;

/**
 * A key's cluster slot. The `cluster-key-slot` package disagrees with Redis on a key whose first
 * pair of braces is empty, such as `search:{}:{"page":1}`.
 */
export function slotOf(key: Key): number {
  const bytes = Buffer.from(key);
  const start = bytes.indexOf("{") + 1;
  const end = bytes.indexOf("}", start);
  const hasTag = start > 0 && end > start;
  return crc16(hasTag ? bytes.subarray(start, end) : bytes) % SLOTS;
}

function crc16(bytes: Buffer): number {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++)
      crc = ((crc << 1) & 0xffff) ^ ((crc >> 15) * XMODEM_POLYNOMIAL);
  }
  return crc;
}
