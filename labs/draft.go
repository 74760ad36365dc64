package labs

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/template"

	"github.com/docker/go-units"

	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/planner"
	"hydra/topology"
)

//go:embed lab.schema.json
var jsonSchema string

//go:embed draft.yaml.tmpl
var draftTemplate string

// JSONSchema returns the JSON Schema of lab files, for editors. Load accepts some spellings that the schema does
// not.
func JSONSchema() string { return jsonSchema }

// Draft returns a commented lab file that fits this machine.
func Draft(ctx context.Context) (string, error) {
	state, err := host.Observe(ctx)
	if err != nil {
		return "", err
	}
	return draftFor(state)
}

// DraftFrom returns a commented lab file that fits a captured machine. Its arguments are those of [Lab.PlanFrom].
func DraftFrom(source string, stdin io.Reader) (string, error) {
	state, err := captured(source, stdin)
	if err != nil {
		return "", err
	}
	return draftFor(state)
}

// draft holds the values for draft.yaml.tmpl.
type draft struct {
	Name        string
	Subnet      netip.Prefix
	Virtio      bool
	CPUs        int
	MemoryMiB   uint64
	GPUs        []int // how many each VM gets
	GPUDirect   bool
	Explanation []string
}

// draftFor returns the most capable lab that can be planned on a host. If none can, it returns the simplest, with
// a comment that says why.
func draftFor(state *host.State) (string, error) {
	d := draft{Name: freeLabName(state), Subnet: freeSubnet(state)}
	survey, err := planner.SurveyOf(d.Name, state)
	if err != nil {
		return "", err
	}
	const mostPerVM = 16
	d.GPUs = []int{min((survey.GPUs+1)/2, mostPerVM), min(survey.GPUs/2, mostPerVM)}
	if survey.Indivisible && survey.GPUs <= mostPerVM {
		d.GPUs = []int{survey.GPUs}
	}
	d.GPUDirect = survey.GPUs > 0 && state.Topology.Unknown[topology.FactInterfaces] == ""
	// Each attempt asks for less than the one before.
	attempts := []func(){
		func() {},
		func() { d.GPUDirect = false },
		func() { d.Virtio = true },
		func() { d.GPUs = []int{0, 0} },
	}
	var obstacle error
	for _, relax := range attempts {
		relax()
		d.size(state)
		plan, err := d.plan(state)
		if err == nil {
			d.explain(plan, obstacle)
			break
		}
		obstacle = err
		d.Explanation = []string{"This lab cannot be placed yet: " + problem.Cause(err)}
	}
	return d.text()
}

func freeLabName(state *host.State) string {
	name := "lab"
	for n := 2; isLabNameTaken(state, name); n++ {
		name = fmt.Sprint("lab", n)
	}
	return name
}

func isLabNameTaken(state *host.State, lab string) bool {
	if state.Libvirt == nil {
		return false
	}
	for _, pool := range state.Libvirt.Pools {
		if pool.Name == planner.PoolName(lab) {
			return true
		}
	}
	return state.Libvirt.Domain(lab+"-vm1") != nil || state.Libvirt.Domain(lab+"-vm2") != nil
}

// freeSubnet returns the first /24 from 192.168.100.0 on that overlaps none of the host's routes.
func freeSubnet(state *host.State) (subnet netip.Prefix) {
	for third := range byte(100) {
		subnet = netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, 100 + third, 0}), 24)
		if state.Network == nil || !slices.ContainsFunc(state.Network.Routes, subnet.Overlaps) {
			break
		}
	}
	return subnet
}

// size chooses the CPUs and memory of each VM. It leaves the host at least half of its CPUs and available memory.
func (d *draft) size(state *host.State) {
	const cpusPerGPU, gibPerGPU = 4, 16
	d.CPUs = max(2, cpusPerGPU*d.GPUs[0])
	d.MemoryMiB = uint64(max(2, gibPerGPU*d.GPUs[0])) * (units.GiB / units.MiB)
	cpus, memory := 0, uint64(0)
	for _, node := range state.Topology.Nodes {
		cpus += len(node.CPUs)
		if node.MemoryBytes != nil {
			memory += *node.MemoryBytes
		}
	}
	if state.MemoryAvailable != nil {
		memory = *state.MemoryAvailable
	}
	shares := 2 * len(d.GPUs)
	if cpus > 0 {
		d.CPUs = max(1, min(d.CPUs, cpus/shares))
	}
	if memory > 0 {
		const step = 512
		d.MemoryMiB = max(step, min(d.MemoryMiB, memory/units.MiB/uint64(shares))/step*step)
	}
}

func (d *draft) plan(state *host.State) (*Plan, error) {
	text, err := d.text()
	if err != nil {
		return nil, err
	}
	file, err := labfile.Parse("the draft", []byte(text))
	if err != nil {
		return nil, err
	}
	return (&Lab{file: file}).planOn(state, nil)
}

// explain sets the draft's opening comment from its plan. obstacle, if not nil, is why a more capable lab failed.
func (d *draft) explain(plan *Plan, obstacle error) {
	d.Explanation = nil
	for _, placed := range plan.Placement {
		if placed.GPU != "" && placed.NIC != "" {
			line := fmt.Sprintf("%s would get the GPU %s and a VF of %s %s", placed.VM, placed.GPU, placed.NIC, placed.Path)
			d.Explanation = append(d.Explanation, strings.TrimSpace(line))
		}
	}
	d.Explanation = append(d.Explanation, plan.Notes...)
	if obstacle != nil {
		d.Explanation = append(d.Explanation, "It asks for no more because "+problem.Cause(obstacle))
	}
}

// text returns the draft as a lab file.
func (d *draft) text() (string, error) {
	functions := template.FuncMap{
		"comment": func(note string) string { return "# " + strings.ReplaceAll(text.Lines(note), "\n", "\n# ") },
		"next":    func(n int) int { return n + 1 },
		"size":    func(mib uint64) string { return units.CustomSize("%g%s", float64(mib), 1024, []string{"MiB", "GiB"}) },
	}
	var out strings.Builder
	err := template.Must(template.New("").Funcs(functions).Parse(draftTemplate)).Execute(&out, d)
	return out.String(), err
}
