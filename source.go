package torchmem

import "embed"

// Source is the shim's CMake project. Embedding it lets a binary build the shim far from any checkout.
//
//go:embed CMakeLists.txt csrc
var Source embed.FS
