package setup

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (m *machine) cudaRuntime(dir string, version int) string {
	m.write(dir+"/cuda_runtime.h", "")
	return filepath.Dir(m.write(dir+"/cuda.h", fmt.Sprintf("#define CUDA_VERSION %d\n", version)))
}

func (m *machine) cudaCRT(dir string) string {
	m.write(dir+"/crt/host_defines.h", "")
	return filepath.Join(m.root, dir)
}

func TestPickCUDAHeaders(t *testing.T) {
	m := newMachine(t)
	wheel, triton := m.cudaRuntime("wheel", 13000), m.cudaRuntime("triton", 12080)
	m.cudaCRT("triton")

	dirs, err := pickCUDAHeaders([]string{wheel, triton}, 13)
	require.NoError(t, err)
	assert.Equal(t, []string{wheel, triton}, dirs, "crt/ may come from elsewhere")
	dirs, err = pickCUDAHeaders([]string{wheel, triton}, 12)
	require.NoError(t, err)
	assert.Equal(t, []string{triton}, dirs)

	_, err = pickCUDAHeaders([]string{triton}, 13)
	require.ErrorContains(t, err, "CUDA 13")
	_, err = pickCUDAHeaders([]string{wheel}, 13)
	assert.ErrorContains(t, err, "CUDA_HOME")
}

func TestCUDALibtorchBuildsWithItsWheelsHeaders(t *testing.T) {
	m := newMachine(t)
	m.toolchain()
	t.Setenv("LIBTORCH", m.libtorch("site/torch", 11))
	m.write("site/torch/lib/libtorch_cuda.so", "")
	t.Setenv("CUDA_HOME", filepath.Dir(m.cudaRuntime("toolkit/include", 12040)))
	runtime := m.cudaRuntime("site/nvidia/cuda_runtime/include", 12080)
	crt := m.cudaCRT("site/nvidia/cuda_nvcc/include")

	_, err := m.shim(t.Context(), fakeSource)
	require.NoError(t, err)
	assert.Contains(t, m.calls("cmake")[0], "-DTORCHMEM_CUDA_INCLUDE_DIRS="+runtime+";"+crt+" ")
}
