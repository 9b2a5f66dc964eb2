package cacheguard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestReadmeInstallsAndRunsOutsideTheCheckout(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	must(t, err)
	block := func(language string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(readme))[1]
	}
	checkout, err := filepath.Abs("../..")
	must(t, err)
	app := t.TempDir()
	must(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(block("go")), 0o600))

	// With -race it reuses the packages that were compiled for these tests.
	install := strings.ReplaceAll(block("sh"), "/path/to/cacheguard", `"$CHECKOUT"`)
	script := exec.Command("sh", "-ec", "go mod init shop\n"+install+"go run -race .")
	var log strings.Builder
	script.Dir, script.Env, script.Stderr = app, append(os.Environ(), "CHECKOUT="+checkout), &log
	output, err := script.Output()
	if want := block("text"); err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q\n%s", output, err, want, &log)
	}
}
