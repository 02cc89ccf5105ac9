package rest_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
	"github.com/torchmem/torchmem/manager/oip/rest"
	"github.com/torchmem/torchmem/torchbind"
)

const (
	echo         = "POST /v2/models/echo/infer"
	headerLength = "Inference-Header-Content-Length"
)

type server struct {
	*oiptest.Server
	t    *testing.T
	http *httptest.Server
}

func start(t *testing.T, options oip.Options) server {
	files := oiptest.Flat(t, "echo", "addsub", "words")
	files["m/3/model.pt"] = oiptest.Model(t, "echo")
	files["m/config.pbtxt"] = []byte(`max_batch_size: 4 dynamic_batching {max_queue_delay_microseconds: 5}
		input {name: "x" data_type: TYPE_FP32 dims: 2} output {name: "y" data_type: TYPE_FP32 dims: 2}`)
	s := server{Server: oiptest.Start(t, files, options), t: t}
	s.http = httptest.NewServer(rest.NewHandler(s.Service))
	t.Cleanup(s.http.Close)
	return s
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (s server) reply(response *http.Response, err error) reply {
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func (s server) do(call, body string, header ...string) reply {
	method, path, _ := strings.Cut(call, " ")
	request, err := http.NewRequest(method, s.http.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return s.reply(s.http.Client().Do(request))
}

// upload sends the head of a request and some of its body. What it gives reads the reply.
func (s server) upload(size int, body string) func() reply {
	conn, err := net.Dial("tcp", s.http.Listener.Addr().String())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", echo, size, body)
	require.NoError(s.t, err)
	return func() reply {
		defer conn.Close()
		return s.reply(http.ReadResponse(bufio.NewReader(conn), nil))
	}
}

func (r reply) refuses(t *testing.T, status int, cause string) {
	t.Helper()
	var shape map[string]string
	require.NoError(t, json.Unmarshal([]byte(r.body), &shape), r.body)
	assert.Contains(t, shape["error"], cause)
	assert.Equal(t, status, r.status, cause)
}

func input(datatype, shape, data string) string {
	return fmt.Sprintf(`{"inputs": [{"data": %s, "name": "INPUT__0", "datatype": %q, "shape": %s}]}`, data, datatype, shape)
}

var small = input("FP32", "[1]", "[1]")

func TestHealthMetadataAndRepository(t *testing.T) {
	s := start(t, oip.Options{Version: "1.2"})
	for call, want := range map[string]string{
		"GET /v2/health/live":               `{"live": true}`,
		"GET /v2/health/ready":              `{"ready": true}`,
		"GET /v2/models/m/versions/3/ready": `{"name": "m", "ready": true}`,
		"GET /v2": `{"name": "torchmem", "version": "1.2",
			"extensions": ["binary_tensor_data", "classification", "model_configuration", "model_repository"]}`,
		"GET /v2/models/m": `{"name": "m", "versions": ["3"], "platform": "pytorch_libtorch",
			"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}], "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}]}`,
	} {
		assert.JSONEq(t, want, s.do(call, "").body)
	}
	config := s.do("GET /v2/models/m/config", "").body
	for _, part := range []string{`"max_batch_size":4`, `"data_type":"TYPE_FP32","dims":[2]`, `"max_queue_delay_microseconds":5`} {
		assert.Contains(t, config, part)
	}

	assert.Equal(t, 200, s.do("POST /v2/repository/models/echo/unload", `{"parameters": {"unload_dependents": false}}`).status)
	s.do("GET /v2/models/echo/ready", "").refuses(t, 400, "unloaded")
	assert.Contains(t, s.do("POST /v2/repository/index", "").body, `{"name":"echo","version":"1","state":"UNAVAILABLE","reason":"unloaded"}`)
	assert.NotContains(t, s.do("POST /v2/repository/index", `{"ready": true}`).body, "echo")
	s.do("POST /v2/repository/models/echo/load", `{"parameters": {"file:1/model.pt": "AA=="}}`).refuses(t, 400, "nothing can be uploaded")
	assert.Equal(t, 200, s.do("POST /v2/repository/models/echo/load", "{}").status)
	assert.Equal(t, 200, s.do(echo, small).status)

	require.NoError(t, s.Engine.Close())
	s.do("GET /v2/health/ready", "").refuses(t, 503, "closed")
}

func TestJSONIsExact(t *testing.T) {
	s := start(t, oip.Options{})
	for _, c := range [][4]string{
		{"BOOL", "[2]", "[true,false]"},
		{"UINT8", "[2]", "[0,255]"},
		{"UINT16", "[1]", "[65535]"},
		{"UINT32", "[1]", "[4294967295]"},
		{"UINT64", "[1]", "[18446744073709551615]"},
		{"INT8", "[2]", "[-128,127]"},
		{"INT16", "[1]", "[-32768]"},
		{"INT32", "[]", "[-2147483648]"},
		{"INT64", "[2]", "[-9223372036854775808,9007199254740993]"},
		{"FP16", "[2]", "[65504,2049]", "[65504,2048]"},
		{"BF16", "[2]", "[-0.5,257]", "[-0.5,256]"},
		{"FP32", "[2,2]", "[ [0.1, 2E2],\r\n[-0, 16777217] ]", "[0.1,200,-0,16777216]"},
		{"FP32", "[4]", `[NaN,Infinity,-Infinity,"NaN"]`, `["NaN","Infinity","-Infinity","NaN"]`},
		{"FP64", "[2]", "[0.30000000000000004,5e-324]"},
		{"FP64", "[2,0]", "[[],[]]", "[]"},
	} {
		if c[3] == "" {
			c[3] = c[2]
		}
		want := fmt.Sprintf(`{"model_name":"echo","model_version":"1","outputs":[{"name":"OUTPUT__0","datatype":%q,"shape":%s,"data":%s}]}`,
			c[0], c[1], c[3])
		assert.Equal(t, want, s.do(echo, input(c[0], c[1], c[2])).body)
	}
	assert.JSONEq(t, `{"model_name": "words", "model_version": "1", "id": "\"data\": [", "outputs": [
		{"name": "OUTPUT__0", "datatype": "BYTES", "shape": [3], "data": ["]!", "é\"\n!", "!"]}]}`,
		s.do("POST /v2/models/words/versions/1/infer", "\uFEFF"+`{"id": "\"data\": [", "outputs": [{"name": "OUTPUT__0"}],
			"inputs": [{"name": "words", "datatype": "BYTES", "shape": [3], "data": ["]", "\u00e9\"\n", ""]}]}`).body)
}

func TestBinaryTensorsAndCompression(t *testing.T) {
	s := start(t, oip.Options{})
	head := `{"inputs": [{"name": "b", "datatype": "INT16", "shape": [2], "parameters": {"binary_data_size": 4}},
		{"name": "a", "datatype": "INT16", "shape": [2], "data": [10, 20]}], "parameters": {"binary_data_output": true},
		"outputs": [{"name": "OUTPUT__1"}, {"name": "OUTPUT__0", "parameters": {"binary_data": false}}]}`
	for _, encoding := range []string{"", "gzip", "deflate"} {
		r := s.do("POST /v2/models/addsub/infer", compress(encoding, head+"\x01\x00\x02\x00"),
			headerLength, strconv.Itoa(len(head)), "Content-Encoding", encoding)
		size, err := strconv.Atoi(r.header.Get(headerLength))
		require.NoError(t, err, r.body)
		assert.JSONEq(t, `{"model_name": "addsub", "model_version": "1", "outputs": [
			{"name": "OUTPUT__1", "datatype": "INT16", "shape": [2], "parameters": {"binary_data_size": 4}},
			{"name": "OUTPUT__0", "datatype": "INT16", "shape": [2], "data": [11, 22]}]}`, r.body[:size])
		assert.Equal(t, "\x09\x00\x12\x00", r.body[size:])
	}
	for cause, tail := range map[string]string{"3 bytes are left": "123", "1 bytes after the JSON": "12345"} {
		s.do("POST /v2/models/addsub/infer", head+tail, headerLength, strconv.Itoa(len(head))).refuses(t, 400, cause)
	}
	s.do(echo, small, headerLength, "9999").refuses(t, 400, headerLength)
	s.do(echo, "1234", headerLength, "0").refuses(t, 400, "raw binary request")
	s.do(echo, small, "Content-Encoding", "gzip").refuses(t, 400, "gzip")
	s.do(echo, small, "Content-Encoding", "br").refuses(t, 400, "use gzip or deflate")
}

func compress(encoding, text string) string {
	if encoding == "" {
		return text
	}
	var packed bytes.Buffer
	w := map[string]io.WriteCloser{"gzip": gzip.NewWriter(&packed), "deflate": zlib.NewWriter(&packed)}[encoding]
	_, _ = io.WriteString(w, text)
	w.Close()
	return packed.String()
}

func TestRefusals(t *testing.T) {
	s := start(t, oip.Options{Memory: oip.Memory{Held: []string{"words"}}})
	for cause, body := range map[string]string{
		"not JSON":          `{"inputs": [`,
		"ends inside":       `{"inputs": [{"data": [1, 2`,
		"inputs.0.shape.0":  input("FP32", "[1.5]", "[1]"),
		"must be an array":  input("FP32", "[1]", "0"),
		"too little data":   input("FP32", "[1000000000000]", "[1]"),
		"shape [2],":        input("FP32", "[2]", "[1, 2, 3]"),
		"shape [2 2],":      input("FP32", "[2,2]", "[[1], [2, 3, 4]]"),
		`"128", which`:      input("INT8", "[1]", "[128]"),
		`"-1", which`:       input("UINT8", "[1]", "[-1]"),
		`"1.5", which`:      input("INT64", "[1]", "[1.5]"),
		`"1e39", which`:     input("FP32", "[1]", "[1e39]"),
		`"70000", which`:    input("FP16", "[1]", "[70000]"),
		`"null", which`:     input("FP32", "[1]", "[null]"),
		"has no shape":      `{"inputs": [{"name": "x", "datatype": "FP32", "data": [1]}]}`,
		"needs either":      `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1]}]}`,
		"shared_memory_reg": `{"inputs": [{"name": "x", "parameters": {"shared_memory_region": "r"}}]}`,
		"a whole number":    strings.TrimSuffix(small, "}") + `, "outputs": [{"name": "OUTPUT__0", "parameters": {"classification": "3"}}]}`,
	} {
		s.do(echo, body).refuses(t, 400, cause)
	}
	s.do("POST /v2/models/nope/infer", small).refuses(t, 404, "nope")
	s.do("POST /v2/models/..%2Fecho/infer", small).refuses(t, 404, "../echo")
	s.do("GET /v2/models/m/versions/1", "").refuses(t, 404, "no version")
	s.do("GET /v2/models/m/stats", "").refuses(t, 404, "no call")
	s.do("GET /v2/models/m/infer", "").refuses(t, 405, "POST")
	s.do("POST /v2/models/words/infer", small).refuses(t, 409, "state was lost")
	for cause, status := range map[error]int{manager.ErrQueueFull: 429, torchbind.ErrDeviceLost: 503} {
		s.Engine.BeforeInfer = func() error { return cause }
		s.do(echo, small).refuses(t, status, cause.Error())
	}
}

func TestOversizedRequests(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{MaxRequestBytes: limit})
	s.upload(1<<40, "")().refuses(t, 413, "the limit is 1048576")
	s.upload(16*limit, strings.Repeat(" ", 16*limit))().refuses(t, 413, "limit") // a client that writes it all first
	s.do(echo, compress("gzip", strings.Repeat(" ", 16*limit)), "Content-Encoding", "gzip").refuses(t, 413, "limit")
	chunked := io.MultiReader(strings.NewReader(strings.Repeat(" ", 2*limit)))
	s.reply(http.Post(s.http.URL+"/v2/models/echo/infer", "", chunked)).refuses(t, 413, "limit")
	s.do(echo, `{"inputs": [`+strings.Repeat("{},", 100_000)+"{}]}").refuses(t, 413, "apart from tensors")
	s.do(echo, input("FP64", "[200001]", "["+strings.Repeat("0,", 200_000)+"0]")).refuses(t, 413, "1600008 bytes")
	assert.Equal(t, 200, s.do(echo, small).status)
}

func TestStalledUploadsLeaveRoomForSmallRequests(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit, TransferTimeout: time.Hour})
	t.Run("stalled", func(t *testing.T) {
		s := server{s.Server, t, s.http}
		replies := make(chan reply, 4)
		for range cap(replies) { // three fit
			conn, err := net.Dial("tcp", s.http.Listener.Addr().String())
			require.NoError(t, err)
			defer conn.Close()
			fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n{", echo, limit)
			go func() {
				if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
					replies <- s.reply(response, nil)
				}
			}()
		}
		(<-replies).refuses(t, 429, "in flight")
		assert.Equal(t, 200, s.do(echo, small).status)
	})
	require.Eventually(t, func() bool { return !s.Full(3 * limit) }, time.Minute, time.Millisecond)
}

func TestOnlyTheBodyHasADeadline(t *testing.T) {
	const timeout = 300 * time.Millisecond
	s := start(t, oip.Options{TransferTimeout: timeout})
	s.Engine.BeforeInfer = func() error {
		time.Sleep(2 * timeout)
		return nil
	}
	slow := s.upload(100, "{")
	assert.Equal(t, 200, s.do(echo, small).status)
	slow().refuses(t, 408, "too slowly")
}

func TestAResponseNeedsRoomToo(t *testing.T) {
	const limit, count = 1 << 20, 200_000
	s := start(t, oip.Options{MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit})
	head := fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": "BOOL", "shape": [%d], "parameters": {"binary_data_size": %[1]d}}]}`, count)
	call := func() reply {
		return s.do(echo, head+strings.Repeat("\x00", count), headerLength, strconv.Itoa(len(head)))
	}
	others := s.Lease()
	require.NoError(t, others.Grow(2*limit))
	call().refuses(t, 429, "response was dropped") // each byte comes back as "false,"
	others.Release(false)
	assert.Equal(t, 200, call().status)
}

func TestNullStandsForAFieldThatIsLeftOut(t *testing.T) {
	head := `{"id": null, "outputs": null, "parameters": null,
		"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1], "data": null, "parameters": {"binary_data_size": 1}}]}`
	assert.Contains(t, start(t, oip.Options{}).do(echo, head+"\x07", headerLength, strconv.Itoa(len(head))).body, `"data":[7]`)
}
