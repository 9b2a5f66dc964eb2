package cacheguard.lettuce;

import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import io.netty.util.concurrent.EventExecutor;
import io.netty.util.internal.ThreadExecutorMap;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.RejectedExecutionException;

/**
 * Sends the commands that arrive while the event loop is busy in one write, where Lettuce would
 * make a system call for each. No command waits for a later one.
 */
final class Batcher {
  final StatefulConnection<byte[], byte[]> connection;
  private volatile boolean mayBatch;
  private volatile EventExecutor eventLoop;
  private List<Call> queued = new ArrayList<>();

  Batcher(StatefulConnection<byte[], byte[]> connection) {
    this.connection = connection;
    // Lettuce blocks to route a batch among nodes, and finds a trace through the sender's thread.
    this.mayBatch =
        connection instanceof StatefulRedisConnection
            && !(connection instanceof StatefulRedisMasterReplicaConnection)
            && !connection.getResources().tracing().isEnabled();
  }

  /** Is called where a reply has arrived, since Lettuce does not tell a connection's event loop. */
  void noteEventLoop() {
    if (mayBatch && (eventLoop == null || !eventLoop.inEventLoop())) {
      try {
        eventLoop = ThreadExecutorMap.currentExecutor();
      } catch (LinkageError gone) {
        mayBatch = false; // The class is Netty's own, and a later release may drop it.
      }
    }
  }

  void send(Call call) {
    EventExecutor loop = eventLoop;
    if (loop == null) {
      call.sendOn(connection);
      return;
    }
    // Lettuce's own timeout would start only once the event loop is free.
    call.expireAfter(call.timeoutOn(connection), connection);
    boolean isFirst;
    synchronized (this) {
      isFirst = queued.isEmpty();
      queued.add(call);
    }
    try {
      if (loop.inEventLoop()) {
        flush(); // The sender may go on to block it.
      } else if (isFirst) {
        loop.execute(this::flush);
      }
    } catch (RejectedExecutionException shutDown) {
      flush();
    }
  }

  private void flush() {
    List<Call> calls;
    synchronized (this) {
      calls = queued;
      queued = new ArrayList<>();
    }
    Call.sendAll(calls, connection);
  }
}
