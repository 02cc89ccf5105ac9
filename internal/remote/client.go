package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

// Protocols are those that [Client.Infer] takes.
var Protocols = []string{"grpc", "rest"}

// Credentials are what a server may want. The zero value is none.
type Credentials struct {
	Token string
	TLS   *tls.Config
}

// A Client keeps its connections, and never repeats a call that may have run.
type Client struct {
	GRPC *grpc.ClientConn

	http      *http.Client
	url, auth string
}

const (
	headerLength = "Inference-Header-Content-Length"
	// socketBuffer takes an image in a few system calls.
	socketBuffer = 256 << 10
	maxResponse  = 1 << 30
	maxIdleConns = 1024
)

// Dial connects at the first call.
func Dial(httpAddress, grpcAddress string, with Credentials) (_ *Client, err error) {
	transport := &http.Transport{TLSClientConfig: with.TLS, MaxIdleConnsPerHost: maxIdleConns, WriteBufferSize: socketBuffer}
	c := &Client{http: &http.Client{Transport: transport}, url: "http://" + httpAddress}
	security := insecure.NewCredentials()
	if with.TLS != nil {
		c.url, security = "https://"+httpAddress, credentials.NewTLS(with.TLS)
	}
	if with.Token != "" {
		c.auth = "Bearer " + with.Token
	}
	c.GRPC, err = grpc.NewClient("passthrough:///"+grpcAddress, grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithWriteBufferSize(socketBuffer), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponse)))
	return c, err
}

// Close closes the connections.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	return c.GRPC.Close()
}

// Infer calls a model over one of [Protocols].
func (c *Client) Infer(ctx context.Context, protocol, model string, inputs ...oip.Tensor) ([]oip.Tensor, error) {
	if protocol == "rest" {
		return c.inferREST(ctx, model, inputs)
	}
	request, response := &pb.ModelInferRequest{ModelName: model}, &pb.ModelInferResponse{}
	for _, t := range inputs {
		request.Inputs = append(request.Inputs, &pb.InferTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape})
		request.RawInputContents = append(request.RawInputContents, t.Data)
	}
	if err := c.Invoke(ctx, "ModelInfer", request, response); err != nil {
		return nil, err
	}
	outputs := make([]oip.Tensor, len(response.Outputs))
	for i, t := range response.Outputs {
		outputs[i] = oip.Tensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape, Data: response.RawOutputContents[i]}
	}
	return outputs, nil
}

// Invoke calls a gRPC method, such as "ServerReady".
func (c *Client) Invoke(ctx context.Context, method string, request, response any) error {
	if c.auth != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", c.auth)
	}
	return c.GRPC.Invoke(ctx, rpc.Method(method), request, response)
}

type binaryTensor struct {
	Name       string  `json:"name"`
	Datatype   string  `json:"datatype"`
	Shape      []int64 `json:"shape"`
	Parameters struct {
		Size int `json:"binary_data_size"`
	} `json:"parameters"`
}

func (c *Client) inferREST(ctx context.Context, model string, inputs []oip.Tensor) ([]oip.Tensor, error) {
	described, parts := make([]binaryTensor, len(inputs)), net.Buffers{nil}
	for i, t := range inputs {
		described[i] = binaryTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape}
		described[i].Parameters.Size, parts = len(t.Data), append(parts, t.Data)
	}
	var err error
	if parts[0], err = json.Marshal(map[string]any{"inputs": described, "parameters": map[string]bool{"binary_data_output": true}}); err != nil {
		return nil, err
	}
	header := http.Header{headerLength: {strconv.Itoa(len(parts[0]))}}
	body, header, err := c.Do(ctx, http.MethodPost, "/v2/models/"+url.PathEscape(model)+"/infer", header, parts...)
	if err != nil {
		return nil, err
	}
	var response struct{ Outputs []binaryTensor }
	if err := json.NewDecoder(bytes.NewReader(body)).Decode(&response); err != nil {
		return nil, err
	}
	at, _ := strconv.Atoi(header.Get(headerLength))
	outputs := make([]oip.Tensor, len(response.Outputs))
	for i, t := range response.Outputs {
		outputs[i] = oip.Tensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape, Data: slices.Clone(body[at : at+t.Parameters.Size])}
		at += t.Parameters.Size
	}
	return outputs, nil
}

// Do makes an HTTP request, whose body is the parts. Any status but 200 is an error that starts with the status.
func (c *Client) Do(ctx context.Context, method, path string, header http.Header, parts ...[]byte) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, part := range parts {
		request.ContentLength += int64(len(part))
	}
	if request.ContentLength > 0 {
		request.Body = io.NopCloser(new(net.Buffers(slices.Clone(parts))))
	}
	if header != nil {
		request.Header, request.Host = header.Clone(), header.Get("Host")
	}
	if c.auth != "" {
		request.Header.Set("Authorization", c.auth)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, response.Header, err
}

// Get is [Client.Do] for a page.
func (c *Client) Get(ctx context.Context, path string) ([]byte, error) {
	body, _, err := c.Do(ctx, http.MethodGet, path, nil)
	return body, err
}

// Stats reads the status page's data.
func (c *Client) Stats(ctx context.Context) (stats Stats, err error) {
	body, err := c.Get(ctx, "/status?format=json")
	if err == nil {
		err = json.Unmarshal(body, &stats)
	}
	return stats, err
}

// Stats are some of a manager's.
type Stats struct {
	Device  string // empty while the server is dormant
	Budget  int64  `json:"budget_bytes"`
	Weights int64  `json:"weights_bytes"`
	Moved   int64  `json:"moved_bytes"`
	Process int64  `json:"process_bytes"` // 0 if NVML cannot say
	Running int
}
