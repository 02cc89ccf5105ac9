// Package check tests the manifests with KServe's own API types, schemas and admission checks.
package check

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1alpha1"
	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/require"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"
)

func read(t *testing.T, path ...string) []byte {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return text
}

// schemas gives those of a kind's CRD by apiVersion, from the release of KServe that this test is built with.
func schemas(t *testing.T, kind string) map[any]*spec.Schema {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/kserve/kserve").Output()
	require.NoError(t, err)
	var crd struct {
		Spec struct {
			Group    string
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema *spec.Schema }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, strings.TrimSpace(string(dir)), "config/crd/full", "serving.kserve.io_"+kind+"s.yaml"), &crd))
	all := map[any]*spec.Schema{}
	for _, version := range crd.Spec.Versions {
		schema := version.Schema.OpenAPIV3Schema
		schema.Properties["kind"] = *spec.StringProperty().WithEnum(crd.Spec.Names.Kind)
		forbidUnknownFields(schema)
		all[crd.Spec.Group+"/"+version.Name] = schema
	}
	return all
}

// forbidUnknownFields makes an error of what a cluster would silently drop.
func forbidUnknownFields(schema *spec.Schema) {
	if open, _ := schema.Extensions.GetBool("x-kubernetes-preserve-unknown-fields"); !open && len(schema.Properties) > 0 {
		schema.AdditionalProperties = &spec.SchemaOrBool{Allows: false}
	}
	for name, property := range schema.Properties {
		forbidUnknownFields(&property)
		schema.Properties[name] = property
	}
	if schema.Items != nil {
		forbidUnknownFields(schema.Items.Schema)
	}
}

// decode checks a manifest against its schema, and then against its Go type, which covers the metadata too.
func decode(schemas map[any]*spec.Schema, text []byte, into any) error {
	var object map[string]any
	if err := yaml.UnmarshalStrict(text, &object); err != nil {
		return err
	}
	schema := schemas[object["apiVersion"]]
	if schema == nil {
		return fmt.Errorf("unknown apiVersion %v", object["apiVersion"])
	}
	if err := validate.AgainstSchema(schema, object, strfmt.Default); err != nil {
		return err
	}
	return yaml.UnmarshalStrict(text, into)
}

func TestKServeAcceptsTheManifests(t *testing.T) {
	var (
		runtime v1alpha1.ServingRuntime
		service v1beta1.InferenceService
	)
	require.NoError(t, decode(schemas(t, "servingruntime"), read(t, "../servingruntime.yaml"), &runtime))
	require.NoError(t, decode(schemas(t, "inferenceservice"), read(t, "../inferenceservice.yaml"), &service))
	warnings, err := new(v1beta1.InferenceServiceValidator).ValidateCreate(t.Context(), &service)
	require.NoError(t, err)
	require.Empty(t, warnings)

	model := service.Spec.Predictor.Model
	require.Equal(t, runtime.Name, *model.Runtime)
	require.True(t, model.RuntimeSupportsModel(&runtime.Spec))
	require.True(t, runtime.Spec.IsProtocolVersionSupported(model.GetProtocol()))
}

func TestWrongManifestsFail(t *testing.T) {
	for kind, test := range map[string]struct {
		into     any
		mistakes [][3]string // the right text, the wrong text and the complaint
	}{
		"servingruntime": {new(v1alpha1.ServingRuntime), [][3]string{
			{"runAsNonRoot", "runAsNonroot", "securityContext.runAsNonroot in body is a forbidden property"},
			{"priority: 1", "priority: first", "must be of type integer"},
			{"- name: torchscript", `- version: "1"`, "name in body is required"},
			{"memory: 8Gi", "memory: 8GiB", "should match"},
			{"kind: ServingRuntime", "kind: Runtime", "should be one of"},
			{"v1alpha1", "v1", "unknown apiVersion"},
		}},
		"inferenceservice": {new(v1beta1.InferenceService), [][3]string{
			{"storageUri", "storageURI", "model.storageURI in body is a forbidden property"},
			{"annotations:", "notes:", `unknown field "notes"`},
			{"maxReplicas", "minReplicas", "already set"},
		}},
	} {
		known, right := schemas(t, kind), string(read(t, "..", kind+".yaml"))
		for _, mistake := range test.mistakes {
			require.ErrorContains(t, decode(known, []byte(strings.Replace(right, mistake[0], mistake[1], 1)), test.into), mistake[2])
		}
	}
}
