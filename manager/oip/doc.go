// Package oip serves a folder of TorchScript models by the Open Inference Protocol (KServe V2), as Triton does.
//
// A [Service] joins an [Engine], which is usually a *manager.Manager, to the folder. It knows no transport: package
// rest mounts it in an HTTP server, and package rpc in a gRPC server. Neither authenticates anyone.
//
// # The folder
//
// It holds NAME.pt files, or Triton's NAME/VERSION/model.pt with an optional NAME/config.pbtxt, and may change while
// it is served. docs/repository.md has the rules.
//
// # The engine
//
// A version is registered at the first request that needs it: [Service.Infer], [Service.ModelMetadata],
// [Service.ModelConfig] or [Service.Load]. Until one comes the engine is asked only for its Health, so it may start
// lazily. A scan calls the engine only to unregister a version that was in use and has gone. The engine knows a flat
// file as NAME, and a version as NAME/VERSION.
//
// # State
//
// A model's state lasts until it is unloaded, or its file is removed or gets new content. [Memory] lets a supervisor
// tell the next process which state died with this one.
package oip
