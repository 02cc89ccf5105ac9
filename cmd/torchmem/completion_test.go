package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestCompletionsFollowThePlaceholders(t *testing.T) {
	offer := func(directive cobra.ShellCompDirective, words ...string) []string {
		return append(words, fmt.Sprintf(":%d", directive))
	}
	for line, want := range map[string][]string{
		"run":                   offer(cobra.ShellCompDirectiveFilterFileExt, "pt", "pth", "ts"),
		"run a.pt":              offer(cobra.ShellCompDirectiveNoFileComp),
		"run a.pt -i":           offer(cobra.ShellCompDirectiveFilterFileExt, "npy"),
		"run a.pt --save":       offer(cobra.ShellCompDirectiveFilterDirs),
		"run a.pt --operators":  offer(cobra.ShellCompDirectiveFilterFileExt, "so"),
		"report a.pt --html":    offer(cobra.ShellCompDirectiveDefault),
		"diff a.json":           offer(cobra.ShellCompDirectiveFilterFileExt, "json"),
		"bench swap":            offer(cobra.ShellCompDirectiveFilterDirs),
		"bench swap . --budget": offer(cobra.ShellCompDirectiveNoFileComp),
	} {
		require.Equal(t, want, strings.Fields(succeed(t, append(strings.Fields("__complete "+line), "")...)), line)
	}
	require.Subset(t, strings.Fields(succeed(t, "__complete", "bench", "swap", "--device", "")), []string{"auto", "cpu", "cuda"})
}
