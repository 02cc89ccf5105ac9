package rest

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/torchmem/torchmem/manager/oip"
)

// body reads and decompresses the request's body, within the limits.
func (x *exchange) body() ([]byte, error) {
	if x.ContentLength > int64(x.limits.MaxRequestBytes) {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", oip.ErrRequestTooLarge, x.ContentLength, x.limits.MaxRequestBytes)
	}
	data, err := x.read()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("%w: it runs past the limit of %d bytes", oip.ErrRequestTooLarge, x.limits.MaxRequestBytes)
	}
	switch status, _ := oip.Status(err); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("%w: the limit is %v", oip.ErrSlow, x.limits.TransferTimeout)
	case status == http.StatusInternalServerError:
		return nil, invalid("reading the body: %v", err)
	case err != nil:
		return nil, err
	}
	// The deadline would otherwise cancel a call that takes longer.
	_ = x.control.SetReadDeadline(time.Time{})
	x.consumed = true
	return data, nil
}

func (x *exchange) read() (_ []byte, err error) {
	var source io.Reader = http.MaxBytesReader(nil, x.Body, int64(x.limits.MaxRequestBytes))
	switch encoding := strings.ToLower(x.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return x.lease.Read(source, int(x.ContentLength))
	case "gzip":
		source, err = gzip.NewReader(source)
	case "deflate":
		source, err = zlib.NewReader(source)
	default:
		err = fmt.Errorf("%w: Content-Encoding %.32q; use gzip or deflate", oip.ErrUnsupported, encoding)
	}
	if err != nil {
		return nil, err
	}
	return x.lease.Read(source, -1)
}

// options reads a small JSON body, which may be empty.
func (x *exchange) options(into any) error {
	body, err := x.body()
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return unmarshal(body, into, x.lease)
}

func unmarshal(text []byte, into any, lease *oip.Lease) error {
	if err := lease.Envelope(len(text)); err != nil {
		return err
	}
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("a JSON %.64s does not belong at %q", mistyped.Value, mistyped.Field)
	} else if err != nil {
		return invalid("it is not JSON: %v", err)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", oip.ErrInvalid, fmt.Sprintf(format, args...))
}
