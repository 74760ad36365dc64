package gpudirect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"hydra/gpudirect/internal/memory"
)

// gpuRoutes has the preferred one first.
var gpuRoutes = []string{memory.DMABUF, memory.Peermem}

// probe closes the routes that either end cannot register memory by.
func (l *ladder) probe(ctx context.Context) {
	closeAll := func(cause, fix string) {
		trouble := &memory.Trouble{Cause: cause, Fix: fix}
		l.closed[memory.DMABUF], l.closed[memory.Peermem] = trouble, trouble
	}
	if !l.hardware {
		closeAll("SoftRoCE is never GPUDirect", "")
		return
	} else if l.ends[0].GPU == "" || l.ends[1].GPU == "" {
		closeAll("an end has no GPU", "")
		return
	}
	l.say("registering GPU memory")
	var found [2]struct{ Registrations []Registration }
	if err := l.onBoth(ctx, func(ctx context.Context, i int, e *end) error {
		output, _, err := e.run(ctx, e.Hydra, "probe", "-o", "json", "--gpu", e.GPU, "--device", e.Device)
		if _, text, _ := strings.Cut(output, "{"); err == nil && json.NewDecoder(strings.NewReader("{"+text)).Decode(&found[i]) != nil {
			err = fmt.Errorf("%s: hydra probe did not run: %s", e.Name, lastLine(output))
		}
		return err
	}); err != nil {
		closeAll(err.Error(), "run `hydra probe` on each end, with this version of hydra")
		return
	}
	for i, e := range l.ends {
		for _, route := range gpuRoutes {
			got := Registration{Cause: "the probe did not try it"}
			if at := slices.IndexFunc(found[i].Registrations, func(r Registration) bool { return r.Route == route }); at >= 0 {
				got = found[i].Registrations[at]
			}
			if got.Software {
				l.hardware = false
				closeAll("SoftRoCE is never GPUDirect", "")
			} else if only := l.options.Route; only != "" && only != route {
				l.closed[route] = &memory.Trouble{Cause: "only " + only + " was asked for"}
			} else if got.Status != Pass && l.closed[route] == nil {
				l.closed[route] = &memory.Trouble{Cause: e.Name + ": " + got.Cause, Fix: got.Fix}
			}
		}
	}
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndexByte(output, '\n')+1:]
}

// chooseEngine gives a link one engine, so that its figures can be compared.
func (l *ladder) chooseEngine(ctx context.Context) {
	lack := ""
	for _, e := range l.ends {
		if e.perftestHelp == "" {
			lack = e.Name + " has no perftest"
		}
		for _, route := range gpuRoutes {
			if l.closed[route] != nil || e.perftestHelp == "" || perftestHas(e, route) {
				continue
			}
			if lack = "the perftest of " + e.Name + " cannot test GPU memory by " + route; l.options.Engine == Perftest {
				l.closed[route] = &memory.Trouble{Cause: lack, Fix: "use --engine builtin, or build perftest with CUDA"}
			}
		}
	}
	if lack == "" && cmp.Or(l.options.Engine, Auto) == Auto && !(&perftestEngine{ladder: l}).loadsCUDA(ctx) {
		lack = "perftest cannot load CUDA"
	}
	l.Engine, l.engine = Perftest, &perftestEngine{ladder: l}
	if l.options.Engine == Builtin || (l.options.Engine != Perftest && lack != "") {
		l.Engine, l.engine = Builtin, builtinEngine{l}
		if l.options.Engine != Builtin {
			l.Notes = append(l.Notes, "the built-in engine was used, since "+lack)
		}
	}
}
