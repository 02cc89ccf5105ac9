package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/torchmem/torchmem/manager/oip/rpc"
)

// Access says who may call. The parent reads it once, and hands it to each worker.
type Access struct {
	Token string
	// TrustNetwork means that something in front authenticates.
	TrustNetwork bool
	// Certificate and Key are PEM. They turn TLS on.
	Certificate, Key []byte
}

var errToken = errors.New(`this server needs its token, as "Authorization: Bearer TOKEN"`)

// allow refuses to listen where strangers could call.
func (a Access) allow(address *net.TCPAddr) error {
	if address.IP.IsLoopback() || a.Token != "" || a.TrustNetwork {
		return nil
	}
	return errors.New("other machines could call this address; set a bearer token with --token-file or TORCHMEM_TOKEN, " +
		"or give --trust-network if something in front authenticates")
}

// tlsConfig is nil without a certificate.
func (a Access) tlsConfig() (*tls.Config, error) {
	if a.Certificate == nil {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(a.Certificate, a.Key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}}, nil
}

// authorized compares digests, so that its time tells neither the token's bytes nor its length.
func (a Access) authorized(headers []string) bool {
	if a.Token == "" || len(headers) != 1 {
		return a.Token == ""
	}
	scheme, token, _ := strings.Cut(headers[0], " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(a.Token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

// tap guards gRPC. It runs on a call's headers, where an interceptor would run after its message had been read.
func (a Access) tap(ctx context.Context, call *tap.Info) (context.Context, error) {
	if call.FullMethodName == rpc.Method("ServerLive") || call.FullMethodName == rpc.Method("ServerReady") ||
		a.authorized(call.Header["authorization"]) {
		return ctx, nil
	}
	return ctx, status.Error(codes.Unauthenticated, errToken.Error())
}

// guard guards HTTP. Without a token, any page in a browser on this machine could otherwise call.
func (a Access) guard(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.EscapedPath(); {
		case path == "/v2/health/live" || path == "/v2/health/ready":
			next.ServeHTTP(w, r)
		case !a.authorized(r.Header.Values("Authorization")):
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, r, http.StatusUnauthorized, errToken)
		case a.Token == "" && !a.TrustNetwork && rebindable(r.Host):
			refuse(w, r, http.StatusForbidden, fmt.Errorf(
				"the Host %.256q is neither localhost nor an IP address; to be called by name, the server needs a token or --trust-network", r.Host))
		case a.Token == "" && origins.Check(r) != nil:
			refuse(w, r, http.StatusForbidden, errors.New("a page of another origin may call only a server that has a token"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// rebindable reports whether a Host is a name that a stranger's DNS could point at this machine.
func rebindable(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	_, err := netip.ParseAddr(name)
	return err != nil && name != "" && name != "localhost" && !strings.HasSuffix(name, ".localhost")
}

// maxDiscarded is as much of a refused body as is thrown away, so that a client that reads only after it has sent sees why.
const maxDiscarded = 64 << 20

// refuse answers in the protocol's shape, without waiting for the body.
func refuse(w http.ResponseWriter, r *http.Request, code int, err error) {
	text, _ := json.Marshal(map[string]string{"error": err.Error()}) // strings always marshal
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(code)
	if _, err := w.Write(text); err == nil && control.Flush() == nil {
		_, _ = io.CopyN(io.Discard, r.Body, maxDiscarded)
	}
}
