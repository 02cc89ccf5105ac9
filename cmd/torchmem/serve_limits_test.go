package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/internal/servetest"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

const inferPath = "/v2/models/plain/infer"

// upload is a request that announces size bytes, and has only these.
func upload(size int, start string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", inferPath, size, start)
}

// stallGRPC announces a message, and sends only its start, which may be in gzip. The channel gets the status's message.
func stallGRPC(t *testing.T, address, method string, size int, start []byte) <-chan string {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	rest, unsent := io.Pipe()
	header := binary.BigEndian.AppendUint32([]byte{0}, uint32(size))
	if bytes.HasPrefix(start, []byte("\x1f\x8b")) {
		header[0] = 1
	}
	body := io.MultiReader(bytes.NewReader(header), bytes.NewReader(start), rest)
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+rpc.Method(method), body)
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("Grpc-Encoding", "gzip")
	message := make(chan string, 1)
	go func() {
		defer transport.CloseIdleConnections()
		response, err := transport.RoundTrip(request)
		if unsent.Close(); err != nil {
			message <- err.Error()
			return
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		message <- cmp.Or(response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"))
	}()
	return message
}

// goodTraffic calls over both protocols until the function is called, which gives the number of right answers.
func (s site) goodTraffic() (stop func() int) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var clients errgroup.Group
	var answers [2]int
	for i, protocol := range remote.Protocols {
		clients.Go(func() error {
			for ; ctx.Err() == nil; answers[i]++ {
				if _, err := s.Call(s.t.Context(), s.Client, protocol, "plain", answers[i]); err != nil {
					return err
				}
				time.Sleep(time.Millisecond)
			}
			return nil
		})
	}
	return func() int {
		cancel()
		require.NoError(s.t, clients.Wait())
		return min(answers[0], answers[1])
	}
}

func TestServeRefusesBadRequestsWithinItsMemory(t *testing.T) {
	const limit, inFlight, clients = 8 << 20, 32 << 20, 64
	folder := newFolder(t)
	s := site{servetest.Start(t, servetest.Build(t), folder.Dir, "--max-request=8MiB", "--max-in-flight=32MiB", "--transfer-timeout=1500ms"), folder, t}
	require.NoError(t, s.try("rest", "plain"))
	memory := func() procfs.ProcStatus {
		worker, err := procfs.NewProc(s.Worker(1))
		require.NoError(t, err)
		status, err := worker.NewStatus()
		require.NoError(t, err)
		return status
	}
	before, stop := memory().VmRSS, s.goodTraffic()

	zeros, member := make([]byte, 2*limit), new(bytes.Buffer)
	packer := gzip.NewWriter(member)
	_, _ = packer.Write(zeros[:1<<20])
	require.NoError(t, packer.Close())
	bomb := bytes.Repeat(member.Bytes(), 256)
	nested, unfinished := bytes.Repeat([]byte("["), limit/8), []byte(upload(limit, string(zeros[:limit-1])))
	bad := s.Dial(remote.Credentials{})
	post := func(header http.Header, body []byte) string {
		_, _, err := bad.Do(t.Context(), http.MethodPost, inferPath, header, body)
		return fmt.Sprint(err)
	}
	infer := func(protocol string, data []byte, shape ...int64) string {
		_, err := bad.Infer(t.Context(), protocol, "plain", oip.Tensor{Name: "x", Datatype: "FP32", Shape: shape, Data: data})
		return fmt.Sprint(err)
	}
	// Each kind comes from many clients at once. Those that find the memory taken are told so instead.
	for _, kind := range []struct {
		want string
		send func() string
	}{
		{"400 Bad Request", func() string { return dial(t, s.HTTP).send("\x16\x03\x01 no HTTP\r\n\r\n") }},
		{"431 Request Header Fields Too Large", func() string { return dial(t, s.HTTP).get("/" + strings.Repeat("x", 40<<10)) }},
		{"400 Bad Request.*not JSON", func() string { return post(nil, []byte(`{"inputs": [{`)) }},
		{"(400|413).*(invalid request|too large)", func() string { return post(nil, nested) }},
		{"400 Bad Request.*are not the", func() string { return infer("rest", zeros[:4], 1<<20, 1<<15) }},
		{"InvalidArgument.*are not the", func() string { return infer("grpc", zeros[:4], 1<<20, 1<<15) }},
		{"invalid request", func() string { return <-stallGRPC(t, s.GRPC, "ModelInfer", 3, []byte{0xff, 0xff, 0xff}) }},
		{"413.*the limit is 8388608", func() string { return dial(t, s.HTTP).send(upload(1<<40, "")) }},
		{"413.*the limit is 8388608", func() string { return post(nil, zeros[:limit+1]) }},
		{"the limit is 8388608", func() string { return <-stallGRPC(t, s.GRPC, "ModelInfer", 1<<31, nil) }},
		{"the limit is 8388608", func() string { return <-stallGRPC(t, s.GRPC, "ModelInfer", len(zeros), zeros) }},
		{"413.*past the limit", func() string { return post(http.Header{"Content-Encoding": {"gzip"}}, bomb) }},
		{"past the limit", func() string { return <-stallGRPC(t, s.GRPC, "ModelInfer", len(bomb), bomb) }},
		{"408.*too slowly", func() string {
			stalled := dial(t, s.HTTP)
			_, _ = stalled.Write(unfinished)
			return stalled.send("")
		}},
		{"too slowly", func() string { return <-stallGRPC(t, s.GRPC, "ModelInfer", limit, zeros[:limit-1]) }},
	} {
		var senders sync.WaitGroup
		for range clients {
			senders.Go(func() { assert.Regexp(t, kind.want+"|too many request bytes are in flight", kind.send()) })
		}
		senders.Wait()
		assert.Regexp(t, kind.want, kind.send())
	}

	answers, growth := stop(), memory().VmHWM-before
	t.Logf("the worker's peak grew by %d MiB, while %d good calls were answered over each protocol", growth>>20, answers)
	require.Positive(t, answers)
	// A gRPC connection may hold a window and a buffer besides, and Go's collector lets garbage grow to the size of what is
	// live. That makes 256 MiB, where the stalled requests of one kind come to 512.
	require.Less(t, growth, uint64(2*(inFlight+clients*3<<19)))
	require.Empty(t, s.Logged("the worker failed"))
}

func TestServeMakesRoomForNewConnections(t *testing.T) {
	const limit = 8
	s := startSite(t, fmt.Sprint("--max-connections=", limit), "--transfer-timeout=1h")
	finish := s.holdCalls()
	for _, start := range []string{"", "GET /v2 HT", "GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n", upload(100, "{")} {
		first := dial(t, s.HTTP)
		_, _ = io.WriteString(first, start)
		for range 2 * limit {
			_, _ = io.WriteString(dial(t, s.HTTP), start)
			if start == "" {
				dial(t, s.GRPC)
			} else {
				stallGRPC(t, s.GRPC, "ModelInfer", 100, nil)
			}
		}
		// The limit on a handshake or on headers would clear the way too, but only after this.
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		for _, protocol := range remote.Protocols {
			_, err := s.Call(ctx, s.Dial(remote.Credentials{}), protocol, "plain", 0)
			require.NoError(t, err, start)
		}
		_, err := io.ReadAll(first)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "it should have been closed")
	}
	require.NoError(t, finish(), "calls that are running keep their connections")
}
