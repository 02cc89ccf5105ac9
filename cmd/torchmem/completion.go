package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/manager/policy"
)

// addCompletions teaches shells the operands and flags of a command and of all below it. It goes by the placeholders in
// their help, so a new command needs no code of its own. Completions that a command has set are kept.
func addCompletions(cmd *cobra.Command) {
	if !cmd.HasSubCommands() && cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = completeOperands(cmd.Use)
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, completeFlag(flag)) // fails only if the flag has one
	})
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}

// completeOperands reads a usage line such as "run MODEL --input SPEC...".
func completeOperands(use string) cobra.CompletionFunc {
	use, _, _ = strings.Cut(use, " -")
	placeholders := strings.Fields(use)[1:]
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(placeholders) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completePlaceholder(placeholders[len(args)])(cmd, args, prefix)
	}
}

func completeFlag(flag *pflag.Flag) cobra.CompletionFunc {
	placeholder, _ := pflag.UnquoteUsage(flag)
	switch {
	case flag.Name == "device":
		return completeDevice
	case flag.Name == "policy":
		return cobra.FixedCompletions(policy.Names(), cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "without":
		return cobra.FixedCompletions(techniqueNames(), cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "models":
		placeholder = "DIR"
	case flag.Name == "method" || flag.Value.Type() != "string" && flag.Value.Type() != "stringArray":
		return cobra.NoFileCompletions
	}
	return completePlaceholder(placeholder)
}

func completePlaceholder(placeholder string) cobra.CompletionFunc {
	files := func(extensions ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(extensions, cobra.ShellCompDirectiveFilterFileExt)
	}
	switch name := strings.ToLower(strings.Trim(placeholder, "[].")); {
	case name == "model":
		return files("pt", "pth", "ts")
	case name == "spec":
		return files("npy")
	case name == "library":
		return files("so")
	case filepath.Ext(name) != "":
		return files(filepath.Ext(name)[1:])
	case name == "folder" || strings.HasSuffix(name, "dir"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case name == "addr" || name == "address":
		return cobra.NoFileCompletions
	}
	return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
}

// completeDevice counts device nodes, since opening libtorch to ask could start an install.
func completeDevice(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	names := []string{"auto", "cpu", "cuda"}
	nodes, _ := filepath.Glob("/dev/nvidia[0-9]*")
	for i := range nodes {
		names = append(names, fmt.Sprintf("cuda:%d", i))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
