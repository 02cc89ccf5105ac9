// Package rest serves an [oip.Service] over HTTP: the Open Inference Protocol, with Triton's extensions for binary
// tensors, model configuration and the model repository. docs/protocol.md lists the calls. It links no gRPC.
//
// The handler authenticates no one. It bounds the size and the time of bodies itself, but the [http.Server] needs a
// ReadHeaderTimeout. A middleware that wraps the ResponseWriter must give it an Unwrap method, or there are no deadlines.
package rest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/torchmem/torchmem/manager/oip"
)

type handler struct {
	service *oip.Service
}

// An exchange is one request and the means to answer it.
type exchange struct {
	*http.Request
	w        http.ResponseWriter
	control  *http.ResponseController
	limits   oip.Limits
	lease    *oip.Lease
	consumed bool // the body has been read
}

// NewHandler answers /v2 and the paths under it.
func NewHandler(service *oip.Service) http.Handler {
	h, mux := handler{service}, http.NewServeMux()
	route := func(method, path string, answer func(*exchange) error) { mux.Handle(path, h.endpoint(method, answer)) }
	route(http.MethodGet, "/v2", h.serverMetadata)
	route(http.MethodGet, "/v2/{$}", h.serverMetadata)
	route(http.MethodGet, "/v2/health/live", func(x *exchange) error { return x.json(map[string]bool{"live": true}) })
	route(http.MethodGet, "/v2/health/ready", h.serverReady)
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		route(http.MethodGet, model, h.modelMetadata)
		route(http.MethodGet, model+"/ready", h.modelReady)
		route(http.MethodGet, model+"/config", h.modelConfig)
		route(http.MethodPost, model+"/infer", h.infer)
	}
	route(http.MethodPost, "/v2/repository/index", h.index)
	route(http.MethodPost, "/v2/repository/models/{model}/load", h.load)
	route(http.MethodPost, "/v2/repository/models/{model}/unload", h.unload)
	mux.Handle("/", h.endpoint("", nil))
	return mux
}

func (h handler) endpoint(method string, answer func(*exchange) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{Request: r, w: w, control: http.NewResponseController(w), limits: h.service.Limits(), lease: h.service.Lease()}
		if r.ContentLength != 0 {
			_ = x.control.SetReadDeadline(x.deadline())
		}
		switch {
		case answer == nil:
			x.refuse(http.StatusNotFound, fmt.Errorf("there is no call %.256q in this server's protocol", r.URL.Path))
		case r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
			w.Header().Set("Allow", method)
			x.refuse(http.StatusMethodNotAllowed, fmt.Errorf("this call takes %s", method))
		default:
			if err := x.run(answer); err != nil {
				status, _ := oip.Status(err)
				x.refuse(status, err)
			}
		}
	}
}

func (x *exchange) run(answer func(*exchange) error) (err error) {
	succeeded := false
	defer func() { x.lease.Release(succeeded) }()
	err = answer(x)
	succeeded = err == nil
	return err
}

func (x *exchange) deadline() time.Time { return time.Now().Add(x.limits.TransferTimeout) }

func (x *exchange) target() (model, version string) {
	return x.PathValue("model"), x.PathValue("version")
}

// send writes a whole response. A client that has left needs no error.
func (x *exchange) send(status int, contentType string, parts ...[]byte) {
	header := x.w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Length", strconv.Itoa(sizeOf(parts)))
	header.Set("X-Content-Type-Options", "nosniff")
	_ = x.control.SetWriteDeadline(x.deadline())
	x.w.WriteHeader(status)
	for _, part := range parts {
		_, _ = x.w.Write(part)
	}
}

func sizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

const jsonType = "application/json"

func (x *exchange) json(value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		x.send(http.StatusOK, jsonType, text)
	}
	return err
}

// refuse answers at once, and then discards what is left of the body, until the deadline. Most clients read nothing
// until they have sent it all, and would see only a broken connection.
func (x *exchange) refuse(status int, err error) {
	unread := x.ContentLength != 0 && !x.consumed && x.ProtoMajor == 1
	if unread {
		x.w.Header().Set("Connection", "close")
		_ = x.control.EnableFullDuplex()
	}
	switch status {
	case http.StatusTooManyRequests:
		x.w.Header().Set("Retry-After", "1")
	case http.StatusServiceUnavailable: // the next attempt should be free to reach another process
		x.w.Header().Set("Connection", "close")
	}
	text, _ := json.Marshal(map[string]string{"error": err.Error()}) // strings always marshal
	x.send(status, jsonType, text)
	if unread && x.control.Flush() == nil {
		_, _ = io.CopyN(io.Discard, x.Body, int64(x.limits.MaxInFlightBytes))
	}
}

func (h handler) serverMetadata(x *exchange) error { return x.message(h.service.ServerMetadata()) }

func (h handler) serverReady(x *exchange) error {
	if err := h.service.Ready(); err != nil {
		x.refuse(http.StatusServiceUnavailable, err)
		return nil
	}
	return x.json(map[string]bool{"ready": true})
}

func (h handler) modelReady(x *exchange) error {
	model, version := x.target()
	if err := h.service.ModelReady(model, version); err != nil {
		return err
	}
	return x.json(map[string]any{"name": model, "ready": true})
}

func (h handler) modelMetadata(x *exchange) error {
	model, version := x.target()
	metadata, err := h.service.ModelMetadata(x.Context(), model, version)
	if err != nil {
		return err
	}
	return x.message(metadata)
}

func (h handler) modelConfig(x *exchange) error {
	model, version := x.target()
	config, err := h.service.ModelConfig(x.Context(), model, version)
	if err != nil {
		return err
	}
	return x.message(config)
}

func (h handler) index(x *exchange) error {
	var request struct{ Ready bool }
	if err := x.options(&request); err != nil {
		return err
	}
	return x.json(h.service.Index(request.Ready))
}

func (h handler) load(x *exchange) error {
	var request struct{ Parameters map[string]json.RawMessage }
	if err := x.options(&request); err != nil {
		if status, _ := oip.Status(err); status == http.StatusRequestEntityTooLarge {
			return fmt.Errorf("%w; nothing can be uploaded, so put the model in the server's folder", err)
		}
		return err
	}
	if err := h.service.Load(x.Context(), x.PathValue("model"), slices.Sorted(maps.Keys(request.Parameters))...); err != nil {
		return err
	}
	return x.json(struct{}{})
}

func (h handler) unload(x *exchange) error {
	if err := x.options(&struct{}{}); err != nil {
		return err
	}
	if err := h.service.Unload(x.Context(), x.PathValue("model")); err != nil {
		return err
	}
	return x.json(struct{}{})
}
