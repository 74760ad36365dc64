// Package doctor says whether a machine is ready for GPUDirect, and if not, why.
// It predicts from the machine's state, live or captured, and changes nothing.
package doctor

import (
	"cmp"
	"io/fs"
	"slices"
	"strings"

	"hydra/gpudirect"
	"hydra/internal/host"
	"hydra/internal/host/software"
	"hydra/topology"
)

// Input is a machine, and what it is to be judged for.
type Input struct {
	*host.State
	// Files is its root folder, or nil for a source that has no files.
	Files    fs.FS
	Software *software.Facts
	NVML     gpudirect.NVMLFacts
	// Role is detected if it is empty.
	Role Role
	Lab  *Lab
}

// Lab narrows the checks to a lab's devices and needs.
type Lab struct {
	Name string
	// Obstacle is why it cannot be placed; the whole host is checked then.
	Obstacle error
	// Uses has each GPU and PF that it takes. Either may be empty.
	Uses              []Use
	RequiresGPUDirect bool
}

// Use is a GPU with the PF that serves it.
type Use struct {
	GPU, NIC string
	Whole    bool
}

// Report is the doctor's answer.
type Report struct {
	Schema int  `json:"schema"`
	Role   Role `json:"role"`
	// RoleReason is empty if the role was given.
	RoleReason string    `json:"role_reason"`
	Summary    string    `json:"summary"`
	Pairs      []Pair    `json:"pairs"`
	Findings   []Finding `json:"findings"`
}

// Count returns how many findings have one of these statuses.
func (r *Report) Count(statuses ...Status) int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !slices.Contains(statuses, f.Status) }))
}

// Why returns the first trouble among some checks' findings about a GPU or the host.
func (r *Report) Why(codes []string, gpu string) (cause, fix string) {
	for _, code := range codes {
		for _, f := range r.Findings {
			if f.Code == code && (f.Status == Fail || f.Status == Warn) && (f.Subject == wholeHost || strings.Contains(f.Subject, gpu)) {
				return f.Summary, f.Fix
			}
		}
	}
	return "", ""
}

// exam is one run of the checks.
type exam struct {
	Input
	files
	byAddress map[string]*topology.Device
	// gpus and nics are those in question, and hcas the NICs with RDMA.
	gpus, nics, hcas []*topology.Device
	pairs            []*pair
	// described is a guest's NCCL topology file, if it has one that parses.
	described *topology.Host

	check *Check
	notes []*note
	// troubles are the notes that fail or warn, once all checks have run.
	troubles []*note
}

// Examine runs every check.
func Examine(input Input) *Report { return examine(input, func(*Check) bool { return true }) }

// BeforeUp runs the checks that concern bringing a lab up, and that planning it
// does not make already.
func BeforeUp(input Input) []Finding {
	return examine(input, func(check *Check) bool { return check.Up != Ignores }).Findings
}

func examine(input Input, wanted func(*Check) bool) *Report {
	e := newExam(input)
	report := &Report{Schema: 1, Findings: []Finding{}}
	if e.Role == "" {
		e.Role, report.RoleReason = e.detectRole()
	}
	if e.hasNCCLTopology() {
		if described, err := topology.ParseNCCL(e.bytes(ncclTopologyFile)); err == nil {
			e.described = described
		}
	}
	e.pairs = e.pairUp()
	for _, check := range Checks() {
		if e.check = check; wanted(check) && check.appliesTo(e.Role) {
			check.run(e)
		}
	}
	report.Role, report.Findings = e.Role, append(report.Findings, merge(e.notes)...)
	report.Pairs = e.judgePairs()
	report.Summary = e.summary(report)
	return report
}

func newExam(input Input) *exam {
	input.Software = cmp.Or(input.Software, &software.Facts{})
	e := &exam{Input: input, files: files{input.Files}, byAddress: map[string]*topology.Device{}}
	for _, device := range e.Topology.Devices {
		e.byAddress[device.Address] = device
	}
	unused := func(d *topology.Device) bool {
		return e.isPlaced() && !slices.ContainsFunc(e.Lab.Uses, func(use Use) bool { return use.GPU == d.Address || use.NIC == d.Address })
	}
	e.gpus, e.nics = slices.DeleteFunc(e.Topology.GPUs(), unused), slices.DeleteFunc(e.Topology.NICs(), unused)
	e.hcas = only(e.nics, e.hasRDMA)
	return e
}

func (e *exam) isPlaced() bool { return e.Lab != nil && e.Lab.Obstacle == nil }

// hasRDMA says whether a NIC has RDMA hardware. It counts a card whose RDMA driver
// is missing, so that the checks can say what that card needs.
func (e *exam) hasRDMA(nic *topology.Device) bool {
	support := e.Topology.RDMASupport(nic)
	return support == topology.RDMAPresent || support == topology.RDMADriverMissing
}

func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func vfsOf(nic *topology.Device) []*topology.Device {
	if nic.SRIOV == nil {
		return nil
	}
	return nic.SRIOV.VFs
}

// lacks returns why the source does not show a fact, or "".
func (e *exam) lacks(fact topology.Fact) string { return e.Topology.Unknown[fact] }

// absent is the reason for a missing file.
func (e *exam) absent(name string) string {
	if e.Files == nil {
		return "this kind of capture shows only PCI devices"
	}
	return "/" + name + " is absent or unreadable"
}
