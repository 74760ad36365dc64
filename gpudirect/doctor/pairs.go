package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/text"
	"hydra/topology"
)

// Verdict predicts how data would move between a GPU and a NIC.
type Verdict string

const (
	// DMABUF means GPUDirect RDMA, with GPU memory registered by DMA-BUF.
	DMABUF Verdict = "dmabuf"
	// Peermem means GPUDirect RDMA, with GPU memory registered by nvidia-peermem.
	Peermem Verdict = "peermem"
	// HostStaged means that data is copied through host memory.
	HostStaged Verdict = "host-staged"
	// Undecided means that something which decides it cannot be seen, or must be fixed first.
	Undecided Verdict = "unknown"
)

// Pair is the prediction for one GPU with one NIC.
type Pair struct {
	// Host is set in a report on several hosts.
	Host    string        `json:"host,omitempty"`
	GPU     string        `json:"gpu"`
	NIC     string        `json:"nic"`
	Path    topology.Path `json:"path"`
	Verdict Verdict       `json:"verdict"`
	Reason  string        `json:"reason"`
	// Best is true for the NIC that the GPU would use.
	Best bool `json:"best"`
}

type pair struct {
	gpu, nic *topology.Device
	topology.Route
	// nearest marks the pairs whose path is checked, and best the one that the GPU would use.
	nearest, best bool
}

// pairUp pairs every GPU with every NIC or, for a lab that is placed, with the NICs that the lab gives it.
func (e *exam) pairUp() (pairs []*pair) {
	for _, gpu := range e.gpus {
		var own []*pair
		for _, nic := range e.nics {
			joinsThem := func(use Use) bool { return use.GPU == gpu.Address && use.NIC == nic.Address }
			if !e.isPlaced() || slices.ContainsFunc(e.Lab.Uses, joinsThem) {
				own = append(own, &pair{gpu: gpu, nic: nic, Route: topology.RouteBetween(gpu, nic)})
			}
		}
		if len(own) == 0 {
			continue
		}
		best := slices.MinFunc(own, func(a, b *pair) int { return slices.Compare(e.rank(a), e.rank(b)) })
		for _, p := range own {
			p.best = e.isPlaced() || p == best
			p.nearest = e.isPlaced() || slices.Equal(e.rank(p)[:2], e.rank(best)[:2])
		}
		pairs = append(pairs, own...)
	}
	return pairs
}

// rank orders a GPU's pairs, lowest first: by whether the NIC has RDMA, by distance, by whether it has an
// active port, and by bandwidth.
func (e *exam) rank(p *pair) []int {
	rank := []int{1, p.Path.Distance(), 1, 0}
	if e.hasRDMA(p.nic) {
		rank[0] = 0
	}
	if len(p.nic.RDMA) > 0 && slices.ContainsFunc(p.nic.RDMA[0].Ports, isActive) {
		rank[2] = 0
	}
	if p.NarrowestMax != nil {
		rank[3] = -int(p.NarrowestMax.Link.Gbps)
	}
	return rank
}

func isActive(port topology.RDMAPort) bool { return port.State == "ACTIVE" }

// isRelied says whether some GPU would use this NIC.
func (e *exam) isRelied(nic *topology.Device) bool {
	return e.hasRDMA(nic) && slices.ContainsFunc(e.pairs, func(p *pair) bool { return p.best && p.nic == nic })
}

// candidates returns the nearest pairs, except those whose GPU has no GPUDirect RDMA.
func (e *exam) candidates() []*pair {
	return only(e.pairs, func(p *pair) bool { return p.nearest && !e.classOf(p.gpu).LacksGPUDirect() })
}

// judgePairs gives each pair its verdict, once all checks have run.
func (e *exam) judgePairs() []Pair {
	pairs := []Pair{}
	e.problems = only(e.notes, func(n *note) bool { return n.isProblem() })
	for _, p := range e.pairs {
		verdict, reason := e.predict(p)
		pairs = append(pairs, Pair{GPU: p.gpu.Address, NIC: p.nic.Address, Path: p.Path, Verdict: verdict, Reason: reason, Best: p.best})
	}
	return pairs
}

// predict returns a pair's verdict, and the reason for it.
func (e *exam) predict(p *pair) (Verdict, string) {
	class := e.classOf(p.gpu)
	switch {
	case class.LacksGPUDirect():
		return HostStaged, "this GPU has no GPUDirect RDMA"
	case e.Topology.RDMASupport(p.nic) == topology.RDMAUnknown:
		return Undecided, "the source does not show whether this NIC has RDMA"
	case !e.hasRDMA(p.nic):
		return HostStaged, "this NIC has no RDMA of its own"
	case isEFA(p.nic):
		return Undecided, "AWS gives NCCL a topology of its own"
	case e.isFar(p):
		return HostStaged, "NCCL does not use GPUDirect this far apart"
	case e.isForGuests(p.gpu):
		return Undecided, "the guest's drivers decide; run hydra doctor there"
	case p.gpu.VendorID != topology.VendorNVIDIA:
		return Undecided, "hydra knows the routes of NVIDIA's GPUs only"
	}
	dmabuf, peermem := e.dmabufFor(p.gpu, p.nic), e.peermemFor(p.gpu)
	verdict := DMABUF
	switch {
	case dmabuf.isClosed() && peermem.isClosed():
		return HostStaged, "GPU memory can be registered by neither route"
	case !dmabuf.open && !peermem.open:
		return Undecided, cmp.Or(dmabuf.unknown, peermem.unknown)
	case class == topology.GPUUnknown:
		return Undecided, "hydra does not know this model of GPU"
	case p.NCCLNearEnough == nil && !e.hasNCCLTopology():
		return Undecided, "the source does not show the path"
	case !dmabuf.open:
		verdict = Peermem
	}
	codes, blocked := e.problemsOf(p)
	// The check rdma-driver only warns on a hypervisor, and says nothing about the ports of a bond.
	lacksRDMADevice := e.Topology.RDMASupport(p.nic) == topology.RDMADriverMissing
	if blocked || lacksRDMADevice {
		verdict = Undecided
	}
	switch {
	case len(codes) > 0:
		return verdict, "see " + strings.Join(codes, ", ")
	case lacksRDMADevice:
		return verdict, "this NIC has no RDMA device"
	}
	return verdict, ""
}

// isFar says whether a pair is too far apart for NCCL to use GPUDirect. Like NCCL, it prefers a guest's
// topology file to the PCIe tree.
func (e *exam) isFar(p *pair) bool {
	if e.ncclTopology != nil {
		if gpu, nic := e.ncclTopology.Device(p.gpu.Address), e.ncclTopology.Device(p.nic.Address); gpu != nil && nic != nil {
			near := topology.RouteBetween(gpu, nic).NCCLNearEnough
			return near != nil && !*near
		}
	}
	return p.NCCLNearEnough != nil && !*p.NCCLNearEnough
}

// ncclTopologyFile is the default of NCCL_TOPO_FILE, /var/run being a link to /run.
const ncclTopologyFile = "run/nvidia-topologyd/virtualTopology.xml"

func (e *exam) hasNCCLTopology() bool { return e.Role == Guest && e.exists(ncclTopologyFile) }

// isForGuests says whether a guest's driver would run the GPU, and not this machine's.
func (e *exam) isForGuests(gpu *topology.Device) bool {
	return e.Role == Hypervisor && (e.Lab != nil || gpu.Driver != "nvidia")
}

// problemsOf returns the codes of the failures and warnings that concern a pair, and whether one of them keeps
// the pair from doing any RDMA.
func (e *exam) problemsOf(p *pair) (codes []string, blocked bool) {
	hostWide := []string{"memlock", "nccl-peermem", "iommu-mode", "gpu-driver"}
	blocking := []string{"gpu-reset", "gpu-bars", "gpu-driver", "rdma-driver", "providers", "pf-up", "port-state"}
	for _, n := range e.problems {
		onPath := slices.ContainsFunc(p.Bridges, func(bridge *topology.Device) bool { return bridge.Address == n.Subject })
		onHost := n.Subject == wholeHost && slices.Contains(hostWide, n.Code)
		if n.Subject == p.gpu.Address || n.Subject == p.nic.Address || onPath || onHost {
			codes = append(codes, n.Code)
			blocked = blocked || (n.Status == Fail && slices.Contains(blocking, n.Code))
		}
	}
	return slices.Compact(codes), blocked
}

// summary answers in a sentence or two whether GPUDirect would work.
func (e *exam) summary(report *Report) string {
	counts := map[Verdict]int{}
	best := only(report.Pairs, func(p Pair) bool { return p.Best })
	for _, p := range best {
		counts[p.Verdict]++
	}
	total := text.Count(len(best), "pair")
	direct := counts[DMABUF] + counts[Peermem]
	suited := len(only(e.pairs, func(p *pair) bool {
		return p.best && counts[Undecided] > 0 && e.hasRDMA(p.nic) && isSwitched(p) && e.classOf(p.gpu) == topology.GPUCapable
	}))
	lacking := only(e.gpus, func(gpu *topology.Device) bool { return e.classOf(gpu).LacksGPUDirect() })
	noRDMA := len(e.hcas) == 0 && e.lacks(topology.FactInterfaces) == ""
	const softRoCE = " SoftRoCE gives RDMA in software on any interface: run `hydra softroce up`, or bring a lab up."
	switch {
	case len(lacking) > 0 && len(lacking) == len(e.gpus) && noRDMA:
		return e.whyNoGPUDirect(lacking[0]) + ", and there is no RDMA NIC." + softRoCE
	case len(lacking) > 0 && len(lacking) == len(e.gpus):
		return e.whyNoGPUDirect(lacking[0]) + ". RDMA through host memory still works."
	case noRDMA && len(e.gpus) == 0:
		return "There is no GPU and no RDMA NIC, so GPUDirect does not apply." + softRoCE
	case noRDMA:
		return "There is no RDMA NIC, so GPUDirect does not apply." + softRoCE
	case len(e.gpus) == 0:
		return "There is no GPU, so GPUDirect does not apply. RDMA through host memory needs none, and SoftRoCE needs no RDMA NIC either."
	case direct > 0 && report.Count(Fail) > 0:
		return fmt.Sprintf("The drivers allow GPUDirect on %d of %s, but see the failures below.", direct, total)
	case direct > 0:
		return fmt.Sprintf("GPUDirect should work on %d of %s. That is a prediction, not a measurement.", direct, total)
	case counts[Undecided] > 0 && report.Count(Fail) > 0:
		return "Whether GPUDirect works cannot be told until the failures below are mended."
	case suited > 0:
		return fmt.Sprintf("The hardware suits GPUDirect on %d of %s; whether the drivers do cannot be told from here.", suited, total)
	case counts[Undecided] > 0 || len(best) == 0:
		return "Whether GPUDirect works cannot be told from here."
	}
	return "GPUDirect will not be used: data would go through host memory."
}
