package cacheguard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestReadmeInstallsFromAGitURLAndRuns(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	must(t, err)
	block := func(language string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(readme))[1]
	}
	library, err := filepath.Abs(".")
	must(t, err)
	repository := t.TempDir()
	commit := exec.Command("sh", "-ec", `git init -q; mkdir clients; cp -R "$0" clients/go; git add .
		git -c user.name=test -c user.email=test@example.com commit -qm library`, library)
	commit.Dir = repository
	must(t, commit.Run())
	app := t.TempDir()
	must(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(block("go")), 0o600))

	// With -race and the same go-redis, it reuses the packages that were compiled for these tests.
	install := strings.ReplaceAll(block("sh"), "URL", `"file://$REPOSITORY"`)
	script := exec.Command("sh", "-ec", "go mod init shop\ngo mod edit -require github.com/redis/go-redis/v9@v"+redis.Version()+"\n"+install+"go run -race .")
	var log strings.Builder
	script.Dir, script.Env, script.Stderr = app, append(os.Environ(), "REPOSITORY="+repository), &log
	output, err := script.Output()
	if want := block("text"); err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q\n%s", output, err, want, &log)
	}
}
