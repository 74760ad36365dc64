package labs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"hydra/gpudirect/doctor"
	"hydra/internal/host/capture"
)

// Diagnose runs the doctor on the devices that the lab would take, on this machine or on the capture that
// the options name. It sets options.Lab itself. If the lab cannot be placed, the report says why, and covers
// the whole machine. For a lab that names its hosts, use Cluster.Diagnose or DiagnoseHostsFrom.
func (l *Lab) Diagnose(ctx context.Context, options doctor.Options) (*doctor.Report, error) {
	if err := l.requireOneHost(); err != nil {
		return nil, err
	}
	var plan *Plan
	var obstacle error
	if options.From == "" {
		plan, obstacle = l.Plan(ctx)
	} else {
		// The planner and the doctor each read the capture, and a stream can be read only once.
		var seen bytes.Buffer
		stream := cmp.Or[io.Reader](options.Stdin, &bytes.Reader{})
		plan, obstacle = l.PlanFrom(options.From, io.TeeReader(stream, &seen))
		options.Stdin = io.MultiReader(&seen, stream)
	}
	placements := cmp.Or(plan, &Plan{}).Placement
	options.Lab = new(l.needsOn("", placements, obstacle))
	return doctor.Diagnose(ctx, options)
}

// HostDiagnosis is the doctor's answer for one of a lab's hosts.
type HostDiagnosis struct {
	Host string
	// Report is nil if the host could not be examined, and Err then says why.
	Report *doctor.Report
	Err    error
}

// Diagnose runs the doctor for every host, and returns the answers in the order of the lab file.
// It may return them beside an error that concerns no single host, such as fabrics that do not match.
func (c *Cluster) Diagnose(ctx context.Context) ([]HostDiagnosis, error) {
	var plan *Plan
	var obstacles error
	var planning sync.WaitGroup
	planning.Go(func() { plan, obstacles = c.Plan(ctx) })
	snapshots, failures := c.Snapshots(ctx)
	planning.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	unreached := errorsByHost(failures)
	return c.lab.diagnoseHosts(ctx, plan, obstacles, func(host string) (doctor.Options, error) {
		return doctor.Options{From: "-", Stdin: bytes.NewReader(snapshots[host])}, unreached[host]
	})
}

// DiagnoseHostsFrom is Cluster.Diagnose for a folder that holds a capture of each host, as for PlanFrom.
func (l *Lab) DiagnoseHostsFrom(ctx context.Context, folder string) ([]HostDiagnosis, error) {
	if len(l.file.Hosts) == 0 {
		return nil, errors.New("the lab " + l.Name() + " names no hosts, so it is examined with Diagnose")
	}
	plan, obstacles := l.PlanFrom(folder, nil)
	if plan == nil {
		return nil, obstacles
	}
	return l.diagnoseHosts(ctx, plan, obstacles, func(host string) (doctor.Options, error) {
		path, err := capture.InFolder(folder, host)
		return doctor.Options{From: path}, err
	})
}

// captureOf tells the doctor where a host's capture is.
type captureOf func(host string) (doctor.Options, error)

// diagnoseHosts examines the hosts' captures side by side. plan and obstacles are the results of planning, and either may be nil.
func (l *Lab) diagnoseHosts(ctx context.Context, plan *Plan, obstacles error, find captureOf) ([]HostDiagnosis, error) {
	placements := cmp.Or(plan, &Plan{}).Placement
	obstacleOn := errorsByHost(obstacles)
	diagnose := func(host string) (*doctor.Report, error) {
		options, err := find(host)
		if err != nil {
			return nil, err
		}
		// A host that gets no guests is not judged as a hypervisor.
		if needs := l.needsOn(host, placements, obstacleOn[host]); needs.Obstacle != nil || len(needs.Uses) > 0 {
			options.Lab = &needs
		}
		return doctor.Diagnose(ctx, options)
	}
	diagnoses := make([]HostDiagnosis, len(l.file.Hosts))
	var all errgroup.Group
	all.SetLimit(runtime.GOMAXPROCS(0))
	for i, host := range l.Hosts() {
		all.Go(func() error {
			report, err := diagnose(host)
			diagnoses[i] = HostDiagnosis{Host: host, Report: report, Err: err}
			return nil
		})
	}
	_ = all.Wait() // each diagnosis has its own error
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return diagnoses, obstacleOn[""]
}

// errorsByHost splits the joined error of a Cluster's method by host. The key "" has what concerns no single host.
func errorsByHost(err error) map[string]error {
	byHost := map[string]error{}
	//nolint:errorlint // errors.As would find only the first of them.
	switch err := err.(type) {
	case nil:
	case *HostError:
		byHost[err.Host] = err.Err
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			maps.Copy(byHost, errorsByHost(part))
		}
	default:
		byHost[""] = err
	}
	return byHost
}
