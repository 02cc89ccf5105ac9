package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// notable is the least memory that is worth a reader's time, unless it leaks.
	notable = 1 << 20
	// bulky is the least that is worth acting on, of memory that allocators keep by design.
	bulky = 64 << 20
)

type findings []Finding

func (f *findings) add(topic string, bytes int64, cure, format string, args ...any) {
	*f = append(*f, Finding{Topic: topic, Bytes: bytes, Text: fmt.Sprintf(format, args...), Cure: cure})
}

// findings come most urgent first.
func (r *run) findings() []Finding {
	f, stage := findings{}, r.report.Stages[r.working]
	if o := r.report.OutOfMemory; o != nil {
		cure := "Use a smaller batch (`torchmem fit` finds the largest), shrink the largest holder, or allow more memory."
		if o.Asked.Kind == Weights {
			cure = "The weights alone do not fit. Export them in a narrower dtype, or allow more memory."
		} else if r.report.Growth.BytesPerCall > 0 {
			cure = "Stop the leak that is named below. More memory would only put this off."
		}
		f.add("out-of-memory", o.Asked.Bytes, cure, "In %s it ran %s.", o.Stage, o)
	}
	if r.starved {
		f.add("starved", 0, "Allow more memory if speed matters.",
			"An allocation was refused, and the call went on without it. cuDNN does so by choosing a slower plan.")
	}
	f.growth(r.report.Growth)
	if sites := r.report.PeakSites; len(sites) > 0 {
		var taken int64
		for _, site := range sites {
			taken += site.Bytes
		}
		f.add("peak", sites[0].Bytes, "Use a smaller batch or a narrower dtype, or have that line work in pieces or in place.",
			"At the peak of %s, in %s, the model's code held %s. The most, %s, was taken by %s.",
			Size(r.report.PeakBytes), r.report.PeakStage, Size(taken), Size(sites[0].Bytes), sites[0])
	}
	f.process(&r.report, stage)
	r.allocatorFindings(&f, stage)
	for _, w := range r.report.WhatIfs {
		f.whatIf(w)
	}
	r.doubts(&f)
	return f
}

func (f *findings) growth(g Growth) {
	if g.Iterations == 0 {
		return
	}
	if g.BytesPerCall > 0 {
		rhythm := "on every call"
		if g.Rises == 1 {
			rhythm = fmt.Sprintf("once so far, in call %d; more iterations will show whether it repeats", g.EveryCalls)
		} else if g.EveryCalls > 1 {
			rhythm = fmt.Sprintf("once in %d calls", g.EveryCalls)
		}
		kept := "that line's tensor"
		if g.Sites[0].Kind == Inputs {
			kept = "its input"
		}
		f.add("leak", g.BytesPerCall,
			"The model keeps "+kept+", as in a list or an attribute. Drop it or bound it; emptyCache cannot free it.",
			"It leaks %s a call. The most, %s a call, comes from %s, which grew %s.",
			Size(g.BytesPerCall), Size(g.Sites[0].Bytes), g.Sites[0], rhythm)
	} else {
		f.add("no-leak", 0, "", "No leak in %d iterations.", g.Iterations)
	}
	if g.WarmUpBytes > 0 {
		f.add("warm-up", g.WarmUpBytes, "", "%s is warm-up, not a leak: it stopped growing at call %d.", Size(g.WarmUpBytes), g.WarmUpCalls)
	}
	if g.CacheBytes >= notable {
		f.add("cache-growth", g.CacheBytes, "",
			"The allocator's cache grew by %s after the first call. That is free memory, kept for reuse.", Size(g.CacheBytes))
	}
}

// process answers why the system shows more than the model's size.
func (f *findings) process(r *Report, stage Stage) {
	if stage.Process == nil || r.OutOfMemory != nil {
		return
	}
	kinds := slices.DeleteFunc(Kinds(), func(k Kind) bool { return k == Weights || stage.Account[k] < notable })
	slices.SortStableFunc(kinds, func(a, b Kind) int { return cmp.Compare(stage.Account[b], stage.Account[a]) })
	var parts []string
	for _, kind := range kinds {
		parts = append(parts, r.Label(kind)+" "+Size(stage.Account[kind]))
	}
	tool, cure := "nvidia-smi", "The context and kernels stay until the process ends, so serve many models from one process."
	if r.Device == "cpu" {
		tool, cure = "top", ""
	}
	weights := stage.Account[Weights]
	f.add("process", *stage.Process-weights, cure, "After %s, %s shows %s for %s of weights. The rest: %s.",
		stage.Name, tool, Size(*stage.Process), Size(weights), strings.Join(parts, "; "))
}

func (r *run) allocatorFindings(f *findings, stage Stage) {
	if b := r.roundest; b.Size-b.Requested >= notable/4 {
		rule := "asks the driver for multiples of 2 MiB, and counts a leftover of up to 1 MiB as part of the tensor"
		if !r.device.IsCUDA() {
			rule = "has eight sizes of block to each doubling; the excess is reserved, but not resident until it is touched"
		}
		f.add("rounding", b.Size-b.Requested, "", "A tensor of %s takes a block of %s, because the allocator %s.",
			Size(b.Requested), Size(b.Size), rule)
	}
	if bytes := stage.Account[Cached]; bytes >= bulky {
		f.add("cache", bytes, "Call emptyCache only if another process needs the memory; the next call must then take it again.",
			"%s is free, and cached for the next call.", Size(bytes))
	}
	if bytes := stage.Account[Fragmentation]; bytes >= bulky {
		f.add("fragmentation", bytes, "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
			"%s is free but lies in segments that are partly in use, so emptyCache cannot return it.", Size(bytes))
	}
	if bytes := stage.Account[Workspaces]; bytes >= notable {
		f.add("workspaces", bytes, "Device.ReleaseWorkspaces and then EmptyCache return it, as does closing a manager.",
			"cuBLAS keeps a workspace of %s, which outlives the model.", Size(bytes))
	}
}

var whatIfWords = map[string]struct{ topic, text, cure string }{
	stageGradients: {
		"gradients", "With gradients left on, the peak is %s higher, and the output keeps %s more alive.",
		"In Python, call under torch.no_grad() or torch.inference_mode(). torchmem's calls never record gradients unasked.",
	},
	stageBackward: {
		"backward", "A backward pass peaks %s above inference, and leaves %s more.",
		"Use a smaller batch and accumulate gradients, and free them with zero_grad(set_to_none=True).",
	},
	stageOptimiser: {
		"optimiser", "A training step with Adam peaks %s above inference, and with its state and the gradients leaves %s more.",
		"Adam keeps two tensors for each parameter. Freeze layers, or use SGD, which keeps at most one.",
	},
	stageOutputs: {
		"outputs", fmt.Sprintf("Keeping the outputs of %d calls raises the peak by %%s, and holds %%s more.", keptOutputs),
		"Copy each result to the host and close it. In Python, keep loss.item() or out.detach().cpu().",
	},
}

func (f *findings) whatIf(w WhatIf) {
	switch words, plain := whatIfWords[w.Name]; {
	case w.Skipped != "":
	case plain && max(w.ExtraPeak, w.ExtraHeld) > 0:
		f.add(words.topic, max(w.ExtraPeak, w.ExtraHeld), words.cure, words.text, Size(w.ExtraPeak), Size(w.ExtraHeld))
	case w.Name == stageBenchmark && w.ExtraPeak >= notable:
		f.add("cudnn-benchmark", w.ExtraPeak, "Leave it off if shapes change or memory is tight.",
			"In benchmark mode, cuDNN's search raises the peak by %s on the first call of each new shape.", Size(w.ExtraPeak))
	case w.Name == stageBenchmark:
		f.add("cudnn-benchmark", 0, "", "Benchmark mode does not raise the peak. A traced convolution ignores it, and keeps "+
			"the value that torch.backends.cudnn.benchmark had when it was traced.")
	case w.Name == stageShapes && w.ExtraReserved >= notable:
		f.add("shapes", w.ExtraReserved,
			"Pad inputs to a few sizes or call the largest first. On a GPU, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
			"%d batch sizes in rising order reserve %s more than the largest alone.", shapeCount, Size(w.ExtraReserved))
	}
}

// doubts say where the account itself is weak.
func (r *run) doubts(f *findings) {
	if r.driver.inherited {
		f.add("inherited", r.driver.context, "Report from a fresh process to measure the context itself.",
			"The CUDA context was running before the report, so its row is all that the driver then held.")
	}
	var worst Stage
	size := func(s Stage) int64 { return max(s.Account[Unattributed], -s.Account[Unattributed]) }
	for _, stage := range r.report.Stages {
		if stage.Process == nil {
			f.add("no-process-figure", 0, "In a container, share the host's process IDs, or have the GPU to yourself.",
				"NVML gives no figure for this process, so the account has no remainder.")
			return
		}
		if size(stage) > max(size(worst), *stage.Process/20, 8*notable) {
			worst = stage
		}
	}
	if worst.Process == nil {
		return
	}
	cause := "Another process took or freed GPU memory meanwhile, or an operator calls cudaMalloc itself."
	if !r.device.IsCUDA() {
		cause = "It lies in mappings that libraries made for themselves, such as MKL's and oneDNN's buffers."
	}
	f.add("unattributed", worst.Account[Unattributed], "", "After %s, %s is unattributed. %s",
		worst.Name, Size(worst.Account[Unattributed]), cause)
}
