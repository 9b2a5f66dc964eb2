package cacheguard;

import static java.util.stream.Collectors.toSet;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** The library's floors. */
class StructureTest {
  /** From the lowest up. */
  private static final List<String> FLOORS =
      List.of(
          "cacheguard.base",
          "cacheguard.values",
          "cacheguard.redis",
          "cacheguard.lettuce",
          "cacheguard.commands",
          "cacheguard.local",
          "cacheguard.changes",
          "cacheguard.loads",
          "cacheguard",
          "cacheguard.spring.reflect",
          "cacheguard.spring.connect",
          "cacheguard.spring.database",
          "cacheguard.spring.settings",
          "cacheguard.spring.caches",
          "cacheguard.spring.calls",
          "cacheguard.spring");

  private static final Pattern NOT_CODE =
      Pattern.compile("/\\*[\\s\\S]*?\\*/|//.*|'\"'|\"(?:\\\\.|[^\"\\\\])*+\"");
  private static final Pattern NAME = Pattern.compile("(?<![\\w.])(?:[a-z]+\\.)*[A-Z]\\w*");
  private static final Pattern REFLECTION =
      Pattern.compile(
          "[sS]etAccessible|makeAccessible|getDeclared(Field|Method|Constructor)|getRecordComponents|newProxyInstance");
  private static final List<Source> SOURCES = new ArrayList<>();

  /** A file, and the names of types in its code, as they are written there. */
  private record Source(String home, String name, Set<String> names, boolean reflects) {
    boolean uses(Source other) {
      return this != other
          && (names.contains(other.home + "." + other.name)
              || home.equals(other.home) && names.contains(other.name));
    }

    int floor() {
      return FLOORS.indexOf(home);
    }

    @Override
    public String toString() {
      return home + "." + name;
    }
  }

  @BeforeAll
  static void read() throws IOException {
    Path root = Path.of("src/main/java");
    try (Stream<Path> files = Files.walk(root)) {
      for (Path file :
          files.filter(path -> path.toString().matches(".*[A-Z]\\w*\\.java")).toList()) {
        String code = NOT_CODE.matcher(Files.readString(file)).replaceAll("");
        SOURCES.add(
            new Source(
                root.relativize(file.getParent()).toString().replace('/', '.'),
                file.getFileName().toString().replace(".java", ""),
                NAME.matcher(code).results().map(MatchResult::group).collect(toSet()),
                REFLECTION.matcher(code).find()));
      }
    }
    assertThat(SOURCES).isNotEmpty().allMatch(source -> source.floor() >= 0, "has a floor");
  }

  @Test
  void importsRunDownTheFloors() {
    for (Source source : SOURCES) {
      assertThat(SOURCES.stream().filter(source::uses))
          .as("What %s uses", source)
          .allMatch(used -> used.floor() <= source.floor(), "is on no higher floor");
    }
  }

  @Test
  void noFilesUseEachOtherInACircle() {
    List<Source> left = new ArrayList<>(SOURCES);
    for (int before = 0; before != left.size(); ) {
      before = left.size();
      List<Source> all = List.copyOf(left);
      left.removeIf(
          one ->
              all.stream().noneMatch(one::uses) || all.stream().noneMatch(each -> each.uses(one)));
    }
    assertThat(left).isEmpty();
  }

  @Test
  void noTwoClassesHaveOneName() {
    assertThat(SOURCES).extracting(Source::name).doesNotHaveDuplicates();
  }

  @Test
  void theCoreAndTheAdapterEachReflectInOneClass() {
    assertThat(SOURCES.stream().filter(Source::reflects).map(Source::name))
        .containsExactlyInAnyOrder("Fields", "Internals");
  }

  @Test
  void theCoreKnowsNothingOfSpringAndOnlyOneFloorKnowsLettuce() {
    for (Source source : SOURCES.stream().filter(each -> !each.home.contains("spring")).toList()) {
      boolean mayKnowLettuce = source.home.endsWith("lettuce");
      assertThat(source.names)
          .as("What %s uses", source)
          .noneMatch(name -> name.startsWith("org.springframework."))
          .noneMatch(name -> name.startsWith("io.lettuce.") && !mayKnowLettuce);
    }
  }
}
