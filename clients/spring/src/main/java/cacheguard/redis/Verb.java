package cacheguard.redis;

/** The name of a command that the library sends. */
public enum Verb {
  FRESH,
  MFRESH,
  GET,
  GETLOCK,
  LOGICALGET,
  BLOOMGET,
  SETJITTER,
  LOGICALSET,
  SETNULL,
  RENEW,
  UNLOCK,
  INVALIDATE,
  INVALIDATETAG,
  CONFIRM,
  INSPECT,
  BFMADD,
  BFCHECK,
  BFREBUILD,
  WBSET,
  WBDEL,
  WBINCRBY,
  WBCLAIM,
  WBACK,
  PEXPIRE(""),
  SCAN(""),
  UNLINK(""),
  HELLO(""),
  CLIENT(""),
  PING("");

  public final String text;

  Verb() {
    this("CACHE.");
  }

  Verb(String family) {
    text = family + name();
  }
}
