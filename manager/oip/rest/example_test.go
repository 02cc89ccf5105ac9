package rest_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/rest"
)

func ExampleNewHandler() {
	m, err := manager.New(manager.Config{Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	service, err := oip.New(m, "../internal/oiptest/testdata", oip.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer service.Close()
	server := httptest.NewServer(rest.NewHandler(service))
	defer server.Close()

	response, err := http.Post(server.URL+"/v2/models/total/infer", "application/json",
		strings.NewReader(`{"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [1, 2, 3]}]}`))
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(os.Stdout, response.Body)
	// Output:
	// {"model_name":"total","model_version":"1","outputs":[{"name":"OUTPUT__0","datatype":"FP32","shape":[],"data":[6]}]}
}
