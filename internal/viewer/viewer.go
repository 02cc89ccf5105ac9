// Package viewer shows tests what the real viewers make of our output: a browser, and `go tool pprof`.
// A test skips if its viewer is not installed.
package viewer

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Browse opens the file probe in headless Chromium. The probe is to open /page in a frame, and to leave its findings in an
// output element, as URI-encoded JSON. The test fails if the page asks for anything else.
func Browse[Findings any](t testing.TB, probe string, page http.Handler) (findings Findings) {
	t.Helper()
	browser := find(t, "chromium", "chromium-browser", "google-chrome")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/probe":
			http.ServeFile(w, request, probe)
		case "/page":
			page.ServeHTTP(w, request)
		case "/favicon.ico": // the probe's
		default:
			t.Errorf("the page asked for %s", request.URL)
		}
	}))
	defer server.Close()

	// Chromium's helpers can outlive it and still write here, which would fail t.TempDir.
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	defer os.RemoveAll(profile)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile, "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dom, _ := run(t, exec.CommandContext(ctx, browser, append(args, server.URL+"/probe")...))
	found := regexp.MustCompile(`<output>(.+)</output>`).FindStringSubmatch(dom)
	require.NotNil(t, found, dom)
	text, err := url.PathUnescape(found[1])
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(text), &findings))
	return findings
}

// Pprof runs `go tool pprof` on a file or a URL, and gives its output with single spaces. It must not complain.
func Pprof(t testing.TB, source string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), find(t, "go"), append(append([]string{"tool", "pprof"}, args...), source)...)
	command.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir()) // where it keeps what it fetches
	stdout, stderr := run(t, command)
	require.Regexp(t, `^((Fetching|Saved) profile .*\n)*$`, stderr)
	return strings.Join(strings.Fields(stdout), " ")
}

func find(t testing.TB, names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skipf("needs %s on PATH", names[0])
	return ""
}

func run(t testing.TB, command *exec.Cmd) (stdout, stderr string) {
	var complaints strings.Builder
	command.Stderr = &complaints
	out, err := command.Output()
	require.NoError(t, err, complaints.String())
	return string(out), complaints.String()
}
