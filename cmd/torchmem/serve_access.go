package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/internal/server"
	"github.com/torchmem/torchmem/internal/textfile"
)

const (
	tokenVariable = "TORCHMEM_TOKEN"
	// maxToken fits a header, and maxSecretFile a long chain of certificates.
	maxToken      = 4096
	maxSecretFile = 1 << 20
)

// accessFlags say who may call a server.
type accessFlags struct {
	tokenFile, certificate, key string
	trustNetwork                bool
}

func (f *accessFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.tokenFile, "token-file", "", "a `file` with the bearer token that callers must send (default: $"+tokenVariable+")")
	flags.BoolVar(&f.trustNetwork, "trust-network", false, "listen beyond loopback with no token, because something in front authenticates")
	flags.StringVar(&f.certificate, "tls-cert", "", "a PEM `file` with the certificate chain, for TLS on both ports")
	flags.StringVar(&f.key, "tls-key", "", "a PEM `file` with its private key")
}

func (f accessFlags) read() (access server.Access, err error) {
	access.TrustNetwork = f.trustNetwork
	if access.Token, err = f.token(); err != nil || f.certificate == "" && f.key == "" {
		return access, err
	}
	if f.certificate == "" || f.key == "" {
		return access, errors.New("give both --tls-cert and --tls-key, or neither")
	}
	if access.Certificate, err = readSecret("--tls-cert", f.certificate); err == nil {
		access.Key, err = readSecret("--tls-key", f.key)
	}
	return access, err
}

func (f accessFlags) token() (string, error) {
	source, token := tokenVariable, os.Getenv(tokenVariable)
	if f.tokenFile != "" {
		text, err := readSecret("--token-file", f.tokenFile)
		if err != nil {
			return "", err
		}
		source, token = f.tokenFile, string(text)
	} else if token == "" {
		return "", nil
	}
	token = strings.TrimSpace(token)
	if token == "" || len(token) > maxToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one token, of 1 to %d visible ASCII characters", source, maxToken)
	}
	return token, nil
}

// readSecret gives a small file's text. It is not nil even if the file is empty.
func readSecret(flag, path string) ([]byte, error) {
	text, err := textfile.Read(path, maxSecretFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return text, nil
}
