package labs

import (
	"context"
	"fmt"

	"hydra/gpudirect"
	"hydra/internal/base/problem"
	"hydra/labs/internal/labfile"
)

// Verify measures RDMA between the guests of a running lab. It is held to the
// thresholds and requirements that it was brought up with.
func Verify(ctx context.Context, name string, options gpudirect.Options) (*gpudirect.Report, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	return verify(ctx, name, nil, options)
}

// Verify is the function Verify, held to what the file says now.
func (l *Lab) Verify(ctx context.Context, options gpudirect.Options) (*gpudirect.Report, error) {
	if err := l.requireOneHost(); err != nil {
		return nil, err
	}
	return verify(ctx, l.Name(), l.file, options)
}

func verify(ctx context.Context, name string, file *labfile.Lab, options gpudirect.Options) (*gpudirect.Report, error) {
	found, err := inspect(ctx, name, "run tests in the guests", true)
	if err != nil {
		return nil, err
	}
	defer found.close()
	if len(found.guests) == 0 {
		return nil, problem.New("the lab "+name+" is not up", "bring it up with `hydra up`")
	}
	if options.Thresholds = found.guests[0].Thresholds; file != nil {
		options.Thresholds = file.Thresholds
	}
	var terminals []*terminal
	for _, g := range found.guests {
		terminals = append(terminals, found.guestTerminals(g, file)...)
	}
	return measure(ctx, name, terminals, pairUp(terminals), options)
}

func measure(ctx context.Context, lab string, terminals []*terminal, pairs [][2]*terminal, options gpudirect.Options) (*gpudirect.Report, error) {
	var links []gpudirect.Link
	for _, pair := range pairs {
		link := linkBetween(pair[0], pair[1])
		// In a matrix, a machine's first NIC stands in on each rail that it lacks.
		if options.Concurrent > 0 && pair[1] != nil {
			link.Rail = max(link.Rail, pair[1].NIC.Rail)
		}
		links = append(links, link)
	}
	report, err := gpudirect.Measure(ctx, links, options)
	if err != nil {
		return nil, err
	}
	report.Lab, report.Unmet = lab, unproven(terminals, pairs, report.Results)
	return report, nil
}

// unproven names each GPU of a VM that requires GPUDirect, and was not seen to have it.
func unproven(terminals []*terminal, pairs [][2]*terminal, results []gpudirect.Result) (unmet []string) {
	settled := map[[2]string]bool{}
	for i, pair := range pairs {
		for _, t := range pair {
			if results[i].IsGPUDirect() {
				settled[[2]string{t.Endpoint.Name, t.NIC.GPU}] = true
			}
		}
	}
	for _, t := range terminals {
		for _, gpu := range t.Required {
			if key := [2]string{t.Endpoint.Name, gpu}; !settled[key] {
				settled[key], unmet = true, append(unmet, fmt.Sprintf("%s requires GPUDirect, and it was not proven on the GPU %s", t.Endpoint.Name, gpu))
			}
		}
	}
	return unmet
}
