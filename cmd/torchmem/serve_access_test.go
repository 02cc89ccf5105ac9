package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

func tempFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// tlsFlags borrows httptest's certificate for 127.0.0.1.
func tlsFlags(t *testing.T) ([]string, *tls.Config) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	return []string{
		"--tls-cert", tempFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
		"--tls-key", tempFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}, &tls.Config{RootCAs: roots}
}

func TestServeWantsItsTokenBeforeABody(t *testing.T) {
	s := startSite(t, "--token-file", tempFile(t, []byte("\uFEFFsesame\r\n")))
	for _, token := range []string{"", "sesam", "sesame2"} {
		s.Client = s.Dial(remote.Credentials{Token: token})
		require.ErrorContains(t, s.try("rest", "plain"), "401")
		require.ErrorContains(t, s.try("grpc", "plain"), "Unauthenticated")
	}
	for _, path := range []string{"/v2", "/v2/models/plain/ready", "/metrics", "/status", "/debug/pprof/memory", "/v2/health/../../metrics"} {
		require.Contains(t, dial(t, s.HTTP).get(path), "401", path)
	}
	require.Contains(t, dial(t, s.HTTP).send(upload(1000, "")), "needs its token")
	require.Contains(t, <-stallGRPC(t, s.GRPC, "ModelInfer", 1000, nil), "needs its token")

	require.Contains(t, dial(t, s.HTTP).get("/v2/health/ready"), "200")
	require.NoError(t, s.Client.Invoke(t.Context(), "ServerReady", &pb.ServerReadyRequest{}, &pb.ServerReadyResponse{}))
	require.Empty(t, <-stallGRPC(t, s.GRPC, "ServerLive", 60<<20, nil), "a stranger's health check is answered without holding memory")

	s.Client = s.Dial(remote.Credentials{Token: "sesame"})
	require.Empty(t, s.Stats().Device)
	require.NoError(t, s.try("rest", "plain"))
	require.NoError(t, s.try("grpc", "plain"))
	require.Empty(t, s.Logged("sesame"))
}

func TestServeSpeaksTLSFromEachWorker(t *testing.T) {
	flags, trust := tlsFlags(t)
	s := startSite(t, append(flags, "--release-after=100ms")...)
	for _, protocol := range remote.Protocols {
		require.Error(t, s.try(protocol, "plain"))
	}
	s.Client = s.Dial(remote.Credentials{TLS: trust})
	require.NoError(t, os.Remove(flags[3]))
	for worker := range 2 {
		s.Worker(worker + 1)
		require.NoError(t, s.try("rest", "plain"))
		require.NoError(t, s.try("grpc", "plain"))
	}
}

func TestServeRefusesBrowsersOfOtherSites(t *testing.T) {
	guarded, trusting := startSite(t), startSite(t, "--trust-network")
	for _, c := range []struct {
		header            http.Header
		guarded, trusting bool // allow it
	}{
		{http.Header{"Host": {"localhost:8000"}, "Sec-Fetch-Site": {"same-origin"}}, true, true},
		{http.Header{"Host": {"[::1]:8000"}}, true, true},
		{http.Header{"Host": {"rebound.example:8000"}, "Sec-Fetch-Site": {"same-origin"}}, false, true},
		{http.Header{"Host": {"localhost.example"}}, false, true},
		{http.Header{"Sec-Fetch-Site": {"cross-site"}}, false, false},
		{http.Header{"Origin": {"http://other.example"}}, false, false},
	} {
		for client, allowed := range map[*remote.Client]bool{guarded.Client: c.guarded, trusting.Client: c.trusting} {
			if _, _, err := client.Do(t.Context(), http.MethodPost, "/v2/repository/index", c.header); allowed {
				require.NoError(t, err, c.header)
			} else {
				require.ErrorContains(t, err, "403", c.header)
			}
		}
	}
}
