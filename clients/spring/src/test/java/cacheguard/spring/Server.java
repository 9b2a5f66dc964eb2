package cacheguard.spring;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.springframework.util.FileSystemUtils;

/** A server of a test's own, for what would disturb the shared ones. */
final class Server implements AutoCloseable {
  private static final InetAddress HOST = InetAddress.getLoopbackAddress();

  final int port;
  private final Path directory;
  private final List<String> command = new ArrayList<>();
  private Process process;

  /** Loads the module that CACHEGUARD_MODULE names, or none. */
  Server(boolean hasModule, String... arguments) {
    try (ServerSocket free = new ServerSocket(0, 1, HOST)) {
      port = free.getLocalPort();
      directory = Files.createTempDirectory("redis");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    String program = System.getenv("REDIS_SERVER");
    command.add(program == null || program.isEmpty() ? "redis-server" : program);
    command.addAll(List.of("--bind", "127.0.0.1", "--port", "" + port, "--dir", "" + directory));
    if (hasModule) {
      command.addAll(List.of("--loadmodule", System.getenv("CACHEGUARD_MODULE")));
      command.addAll(List.of("--cache.lock-ttl-ms", "600000", "--cache.backoff-ms", "600000"));
    }
    command.addAll(List.of(arguments));
    start();
  }

  void start() {
    try {
      process = new ProcessBuilder(command).redirectOutput(ProcessBuilder.Redirect.DISCARD).start();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    TwoInstances.until(this::isListening);
  }

  private boolean isListening() {
    try (Socket socket = new Socket(HOST, port)) {
      return socket.isConnected();
    } catch (IOException notYet) {
      return false;
    }
  }

  /** The server saves its data, so it has it again after {@link #start}. */
  void stop() {
    process.destroy();
    process.onExit().join();
  }

  void crash() {
    process.destroyForcibly().onExit().join();
  }

  @Override
  public void close() {
    crash();
    FileSystemUtils.deleteRecursively(directory.toFile());
  }
}
