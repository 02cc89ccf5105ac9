// Embed is an HTTP server around a manager. It serves each NAME.pt in a folder, for models from one float32 tensor.
//
//	go run ./examples/embed -models DIR -budget-mib 512
//	curl -d '{"shape": [1, 4], "data": [1, 2, 3, 4]}' localhost:8080/models/NAME
//	curl localhost:8080/stats
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func main() {
	dir := flag.String("models", ".", "the folder of .pt files")
	device := flag.String("device", "cpu", "cpu or cuda:N")
	budget := flag.Int64("budget-mib", 0, "the memory budget (default: from free memory)")
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()

	m, err := manager.New(manager.Config{Device: *device, Budget: *budget << 20})
	if err != nil {
		log.Fatal(err)
	}
	if err = register(m, *dir); err == nil {
		log.Println("listening on", *address)
		err = (&http.Server{Addr: *address, Handler: routes(m), ReadTimeout: time.Minute}).ListenAndServe()
	}
	log.Fatal(errors.Join(err, m.Close()))
}

func register(m *manager.Manager, dir string) error {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), ".pt"); ok {
			err = errors.Join(err, m.Register(context.Background(), name, dir+"/"+file.Name()))
		}
	}
	return err
}

func routes(m *manager.Manager) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /models/{name}", func(w http.ResponseWriter, r *http.Request) {
		var input struct {
			Shape []int
			Data  []float32
		}
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<20)).Decode(&input); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		output, err := m.Infer(r.Context(), r.PathValue("name"), torchbind.FromSlice(input.Data, input.Shape...))
		reply(w, output, err)
	})
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) { reply(w, m.Stats(), nil) })
	return mux
}

func reply(w http.ResponseWriter, value any, err error) {
	var body []byte
	if err == nil {
		body, err = torchbind.MarshalValue(value)
	}
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	case errors.Is(err, manager.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, manager.ErrQueueFull):
		http.Error(w, err.Error(), http.StatusTooManyRequests)
	case errors.Is(err, torchbind.ErrArgument), errors.Is(err, torchbind.ErrTorch), errors.Is(err, manager.ErrTooLarge):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
