package torchbind_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func TestOperatorsMayNamePythonButNotUseIt(t *testing.T) {
	dir := t.TempDir()
	compile := func(name, source string, flags ...string) string {
		path := filepath.Join(dir, name)
		cmd := exec.Command("cc", append([]string{"-shared", "-fPIC", "-o", path, "-x", "c", "-"}, flags...)...)
		cmd.Stdin = strings.NewReader(source)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return path
	}
	compile("libtorch_python.so", "void python(void) {}")
	link := []string{"-L", dir, "-Wl,--no-as-needed", "-ltorch_python"}
	require.NoError(t, torchbind.LoadOperators(compile("names.so", "void op(void) {}", link...)))
	err := torchbind.LoadOperators(compile("uses.so", "void python(void); void op(void) { python(); }", link...))
	require.ErrorContains(t, err, "undefined symbol: python")
}
