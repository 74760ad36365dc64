package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"hydra/cmd/hydra/internal/doctorview"
	"hydra/cmd/hydra/internal/junit"
	"hydra/cmd/hydra/internal/screen"
	"hydra/gpudirect/doctor"
	"hydra/internal/host/capture"
	"hydra/labs"
)

// hostReport is the doctor's answer for one of a lab's hosts.
type hostReport struct {
	Host    string      `json:"host"`
	Role    doctor.Role `json:"role,omitempty"`
	Summary string      `json:"summary,omitempty"`
	// Error says why it was not examined.
	Error string `json:"error,omitempty"`

	report *doctor.Report
}

// errorsByHost sorts what a Cluster's method returned; "" has what concerns no one host.
func errorsByHost(err error, into map[string]error) map[string]error {
	//nolint:errorlint // errors.As would find only the first of them.
	switch err := err.(type) {
	case nil:
	case *labs.HostError:
		into[err.Host] = err.Err
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			errorsByHost(part, into)
		}
	default:
		into[""] = err
	}
	return into
}

type opener func(host string) (*capture.Capture, error)

// gather returns the lab's plan, what stands in its way, and a way to each host's capture.
func (d *doctorCommand) gather(lab *labs.Lab) (plan *labs.Plan, obstacles error, open opener, err error) {
	if !d.from.isLive() {
		if plan, obstacles = lab.PlanFrom(d.from.path, nil); plan == nil {
			return nil, nil, nil, obstacles
		}
		return plan, obstacles, func(host string) (*capture.Capture, error) {
			path, _ := capture.InFolder(d.from.path, host) // planning has found it
			return capture.Open(path, nil)
		}, nil
	}
	cluster, err := connect(d.cmd, lab, hostsThatAnswer)
	if err != nil {
		return nil, nil, nil, err
	}
	defer cluster.Close()
	planned := make(chan struct{})
	go func() { defer close(planned); plan, obstacles = cluster.Plan(d.cmd.Context()) }()
	snapshots, silent := cluster.Snapshots(d.cmd.Context())
	<-planned
	absent := errorsByHost(silent, map[string]error{})
	return plan, obstacles, func(host string) (*capture.Capture, error) {
		if absent[host] != nil {
			return nil, absent[host]
		}
		return capture.Open("-", bytes.NewReader(snapshots[host]))
	}, d.cmd.Context().Err()
}

func (d *doctorCommand) runOnHosts(lab *labs.Lab) error {
	if d.fix || d.role.value != "" || *d.output == "prometheus" {
		return withHelpHint(d.cmd, errors.New("--fix, --role and -o prometheus are for one machine; give it as --host, without the lab"))
	}
	plan, unplanned, open, err := d.gather(lab)
	if err != nil {
		return err
	}
	obstacles := errorsByHost(unplanned, map[string]error{})
	reports := make([]hostReport, len(lab.Hosts()))
	var all errgroup.Group
	all.SetLimit(runtime.GOMAXPROCS(0))
	for i, host := range lab.Hosts() {
		all.Go(func() error {
			reports[i] = examineHost(host, open, needsOf(lab, host, plan, obstacles[host]))
			return nil
		})
	}
	_ = all.Wait() // each report has its own error
	failed, err := d.writeHosts(reports)
	if err = cmp.Or(err, obstacles[""]); err == nil && failed {
		return exitStatus(exitFailed)
	}
	return err
}

func examineHost(host string, open opener, needs *doctor.Lab) hostReport {
	input, err := inputOf(open(host))
	if err != nil {
		return hostReport{Host: host, Error: err.Error()}
	}
	// A host without guests is judged as what it is, not as a hypervisor.
	if needs.Obstacle != nil || len(needs.Uses) > 0 {
		input.Lab = needs
	}
	report := doctor.Examine(input)
	return hostReport{Host: host, Role: report.Role, Summary: report.Summary, report: report}
}

func (d *doctorCommand) writeHosts(reports []hostReport) (failed bool, err error) {
	whole := doctor.Report{Pairs: []doctor.Pair{}, Findings: []doctor.Finding{}}
	var text bytes.Buffer
	var unreached []junit.Case
	out := d.cmd.OutOrStdout()
	for _, host := range reports {
		fmt.Fprintf(&text, "\n== %s\n", host.Host)
		if host.report == nil {
			fmt.Fprintln(&text, "Not examined:", host.Error)
			unreached = append(unreached, junit.Case{Class: host.Host, Name: "it answers", Failure: &junit.Message{Summary: host.Error}})
			continue
		}
		text.WriteString(doctorview.Text(host.report, d.all, showsColour(out), screen.Width(out)))
		for _, finding := range host.report.Findings {
			finding.Host = host.Host
			whole.Findings = append(whole.Findings, finding)
		}
		for _, pair := range host.report.Pairs {
			pair.Host = host.Host
			whole.Pairs = append(whole.Pairs, pair)
		}
	}
	switch *d.output {
	case "json":
		err = writeJSON(out, struct {
			Schema   int              `json:"schema"`
			Hosts    []hostReport     `json:"hosts"`
			Pairs    []doctor.Pair    `json:"pairs"`
			Findings []doctor.Finding `json:"findings"`
		}{1, reports, whole.Pairs, whole.Findings})
	case "junit":
		suite := doctorview.JUnit(&whole, d.strict)
		suite.Cases = append(suite.Cases, unreached...)
		err = suite.Write(out)
	default:
		_, err = out.Write(text.Bytes()[1:])
	}
	return len(unreached) > 0 || d.fails(&whole), err
}
