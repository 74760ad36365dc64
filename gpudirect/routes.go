package gpudirect

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"hydra/gpudirect/internal/memory"
	"hydra/internal/base/problem"
)

// gpuRoutes lists the routes to GPU memory, the preferred one first.
var gpuRoutes = []memory.Route{memory.DMABUF, memory.Peermem}

const softwareIsNotGPUDirect = "SoftRoCE is never GPUDirect"

// probeRoutes marks as unusable each route by which either endpoint cannot register GPU memory.
func (l *ladder) probeRoutes(ctx context.Context) {
	switch {
	case !l.hardware:
		l.ruleOutGPU(softwareIsNotGPUDirect, "")
		return
	case l.endpoints[0].GPU == "" || l.endpoints[1].GPU == "":
		l.ruleOutGPU("an end has no GPU", "")
		return
	}
	l.progress("registering GPU memory")
	var tried [2][]Registration
	err := l.queryBoth(ctx, func(ctx context.Context, i int, e *endpoint) (err error) {
		tried[i], err = e.probe(ctx)
		return err
	})
	if err != nil {
		l.ruleOutGPU(err.Error(), "run `hydra probe` on each end, with this version of hydra")
		return
	}
	only := memory.Route(l.options.Route)
	for i, e := range l.endpoints {
		for _, route := range gpuRoutes {
			switch got := registrationBy(route, tried[i]); {
			case got.Software:
				l.hardware = false
				l.ruleOutGPU(softwareIsNotGPUDirect, "")
			case only != "" && only != route:
				l.unusable[route] = &problem.Problem{Cause: "only " + l.options.Route + " was asked for"}
			case got.Status != Pass && l.unusable[route] == nil:
				l.unusable[route] = &problem.Problem{Cause: e.Name + ": " + got.Cause, Fix: got.Fix}
			}
		}
	}
}

// ruleOutGPU marks every route to GPU memory as unusable.
func (l *ladder) ruleOutGPU(cause, fix string) {
	for _, route := range gpuRoutes {
		l.unusable[route] = &problem.Problem{Cause: cause, Fix: fix}
	}
}

func registrationBy(route memory.Route, tried []Registration) Registration {
	if at := slices.IndexFunc(tried, func(r Registration) bool { return r.Route == string(route) }); at >= 0 {
		return tried[at]
	}
	return Registration{Cause: "the probe did not try it"}
}

// probe runs `hydra probe` on the endpoint's machine, for its GPU and its device.
func (e *endpoint) probe(ctx context.Context) ([]Registration, error) {
	output, _, err := e.run(ctx, e.Hydra, "probe", "-o", "json", "--gpu", e.GPU, "--device", e.Device)
	if err != nil {
		return nil, err
	}
	var answer struct{ Registrations []Registration }
	if !decodeWithin(output, "{", &answer) {
		return nil, fmt.Errorf("%s: hydra probe did not run: %s", e.Name, lastLine(output))
	}
	return answer.Registrations, nil
}

// decodeWithin decodes the JSON value that begins with start, and says whether it could.
// It ignores the warnings that libraries may print before and after the value.
func decodeWithin(output, start string, value any) bool {
	_, rest, _ := strings.Cut(output, start)
	return json.NewDecoder(strings.NewReader(start+rest)).Decode(value) == nil
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndexByte(output, '\n')+1:]
}
