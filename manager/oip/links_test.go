package oip_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	for pkg, unwanted := range map[string]string{"..": "google.golang.org/", "./rest": "google.golang.org/grpc"} {
		dependencies, err := exec.Command("go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		assert.Contains(t, string(dependencies), "torchbind")
		assert.NotContains(t, string(dependencies), unwanted, pkg)
	}
}
