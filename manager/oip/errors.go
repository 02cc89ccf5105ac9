package oip

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// Errors to test for with [errors.Is]. Those of packages manager and torchbind are passed on, and are used here for
// what they name: manager.ErrNotFound, manager.ErrQueueFull and manager.ErrClosed.
var (
	// ErrInvalid means that a request is malformed, or does not match the model.
	ErrInvalid = errors.New("invalid request")
	// ErrUnsupported means that a request needs an extension that this server lacks.
	ErrUnsupported = errors.New("not supported")
	// ErrUnavailable means that a model was unloaded, or that its file or its configuration is bad.
	ErrUnavailable = errors.New("model is unavailable")
	// ErrStateLost means that a model's state died with an earlier process. [Service.Load] starts it afresh.
	ErrStateLost = errors.New("model state was lost")
	// ErrRequestTooLarge means that a request is past [Limits.MaxRequestBytes], or another limit on its size.
	ErrRequestTooLarge = errors.New("request is too large")
	// ErrBusy means that [Limits.MaxInFlightBytes] leaves no room for a request or its response now. No state
	// was written.
	ErrBusy = errors.New("too many request bytes are in flight")
	// ErrSlow means that a request did not arrive within [Limits.TransferTimeout].
	ErrSlow = errors.New("request arrived too slowly")
)

// gRPC's codes, which are spelled out so that this package links no gRPC.
const (
	codeCanceled           = 1
	codeInvalidArgument    = 3
	codeDeadlineExceeded   = 4
	codeNotFound           = 5
	codeResourceExhausted  = 8
	codeFailedPrecondition = 9
	codeAborted            = 10
	codeUnimplemented      = 12
	codeInternal           = 13
	codeUnavailable        = 14
)

// statusClientClosed is what proxies log for a client that left.
const statusClientClosed = 499

// statuses is searched in order, since an error may wrap several of these.
var statuses = []struct {
	http int
	grpc uint32
	errs []error
}{
	{http.StatusServiceUnavailable, codeUnavailable, []error{torchbind.ErrDeviceLost, torchbind.ErrNoDevice, manager.ErrClosed, torchbind.ErrClosed}},
	{http.StatusConflict, codeAborted, []error{ErrStateLost}},
	{http.StatusBadRequest, codeFailedPrecondition, []error{ErrUnavailable}},
	{http.StatusNotFound, codeNotFound, []error{manager.ErrNotFound}},
	{http.StatusTooManyRequests, codeResourceExhausted, []error{manager.ErrQueueFull, ErrBusy}},
	{http.StatusRequestEntityTooLarge, codeResourceExhausted, []error{ErrRequestTooLarge, manager.ErrTooLarge, torchbind.ErrOutOfMemory}},
	{http.StatusRequestTimeout, codeDeadlineExceeded, []error{ErrSlow}},
	{http.StatusBadRequest, codeInvalidArgument, []error{ErrInvalid, torchbind.ErrArgument, torchbind.ErrTorch}},
	{http.StatusBadRequest, codeUnimplemented, []error{ErrUnsupported}},
	{http.StatusServiceUnavailable, codeUnavailable, []error{torchbind.ErrChanged}},
	{http.StatusGatewayTimeout, codeDeadlineExceeded, []error{context.DeadlineExceeded}},
	{statusClientClosed, codeCanceled, []error{context.Canceled}},
}

// Status gives the HTTP status and the gRPC code of an error.
func Status(err error) (httpStatus int, grpcCode uint32) {
	if err == nil {
		return http.StatusOK, 0
	}
	for _, row := range statuses {
		if isAny(err, row.errs...) {
			return row.http, row.grpc
		}
	}
	return http.StatusInternalServerError, codeInternal
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func unavailable(name string, cause error) error {
	return fmt.Errorf("%w: %q: %w", ErrUnavailable, name, cause)
}

// Classification is the parameter of an output that gives [Request.Classes].
const Classification = "classification"

// CheckParameter refuses a parameter of an input or an output that would change the answer if it were ignored.
func CheckParameter(name string) error {
	if name == "shared_memory_region" {
		return fmt.Errorf("%w: the parameter %q; send and ask for whole tensors", ErrUnsupported, name)
	}
	return nil
}
