package cacheguard.internal;

import static java.nio.charset.StandardCharsets.US_ASCII;

import io.lettuce.core.protocol.ProtocolKeyword;

/** The name of a command that the library sends. */
public final class Verb implements ProtocolKeyword {
  public static final Verb FRESH = new Verb("CACHE.FRESH");
  public static final Verb MFRESH = new Verb("CACHE.MFRESH");
  public static final Verb GET = new Verb("CACHE.GET");
  public static final Verb GETLOCK = new Verb("CACHE.GETLOCK");
  public static final Verb LOGICALGET = new Verb("CACHE.LOGICALGET");
  public static final Verb BLOOMGET = new Verb("CACHE.BLOOMGET");
  public static final Verb SETJITTER = new Verb("CACHE.SETJITTER");
  public static final Verb LOGICALSET = new Verb("CACHE.LOGICALSET");
  public static final Verb SETNULL = new Verb("CACHE.SETNULL");
  public static final Verb RENEW = new Verb("CACHE.RENEW");
  public static final Verb UNLOCK = new Verb("CACHE.UNLOCK");
  public static final Verb INVALIDATE = new Verb("CACHE.INVALIDATE");
  public static final Verb INVALIDATETAG = new Verb("CACHE.INVALIDATETAG");
  public static final Verb INSPECT = new Verb("CACHE.INSPECT");
  public static final Verb BFMADD = new Verb("CACHE.BFMADD");
  public static final Verb BFCHECK = new Verb("CACHE.BFCHECK");
  public static final Verb BFREBUILD = new Verb("CACHE.BFREBUILD");
  public static final Verb WBSET = new Verb("CACHE.WBSET");
  public static final Verb WBDEL = new Verb("CACHE.WBDEL");
  public static final Verb WBINCRBY = new Verb("CACHE.WBINCRBY");
  public static final Verb WBCLAIM = new Verb("CACHE.WBCLAIM");
  public static final Verb WBACK = new Verb("CACHE.WBACK");
  public static final Verb PEXPIRE = new Verb("PEXPIRE");
  static final Verb SCAN = new Verb("SCAN");
  static final Verb UNLINK = new Verb("UNLINK");
  static final Verb HELLO = new Verb("HELLO");
  static final Verb CLIENT = new Verb("CLIENT");
  static final Verb PING = new Verb("PING");

  private final String name;
  private final byte[] bytes;

  private Verb(String name) {
    this.name = name;
    this.bytes = name.getBytes(US_ASCII);
  }

  @Override
  public byte[] getBytes() {
    return bytes;
  }

  @Override
  public String toString() {
    return name;
  }
}
