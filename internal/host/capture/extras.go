package capture

import (
	"bufio"
	"io/fs"
	"slices"
	"strings"

	"hydra/internal/base/sysfs"
	"hydra/topology"
)

// A pattern names files for Record. It is a path from the root, in which * matches any name and braces hold
// alternatives. One that ends in a slash names a folder, of which only the entries' names are taken.
//
// A pattern that starts with one of these prefixes leaves out VFs, of which a host may have thousands.
const (
	// EachFunction starts the name of a file of every GPU, NIC and bridge.
	//
	// Never name sriov_numvfs or driver_override. Reading either waits for the device's lock, which
	// a stuck unbind holds for good; see sriov_numvfs_show in Linux's drivers/pci/iov.c.
	EachFunction = "sys/bus/pci/devices/*/"
	// EachPortsCounter starts the name of a counter of every RDMA port.
	EachPortsCounter = "sys/class/infiniband/*/ports/*/counters/"
)

// backgroundFiles are in every snapshot for the person who reads it. The doctor's checks name their own files.
var backgroundFiles = []string{
	"etc/libibverbs.d/*",
	"proc/{meminfo,kallsyms,sys/kernel/tainted,driver/nvidia/params}",
	"proc/sys/net/ipv4/conf/*/{arp_announce,rp_filter}",
	"sys/{class/iommu,bus/pci/drivers}/",
	"sys/class/infiniband/*/{hca_type,node_desc,node_type,sys_image_guid}",
	"sys/class/infiniband/*/ports/*/{sm_lid,pkeys/0}",
	"sys/class/infiniband_verbs/*/ibdev",
	"sys/class/net/*/{address,operstate,speed,ifindex,phys_port_name}",
	"sys/devices/system/cpu/online",
	"sys/devices/system/cpu/cpu[0-9]*/topology/{thread_siblings_list,physical_package_id}",
	"sys/devices/system/node/node*/{distance,hugepages/*/nr_hugepages,hugepages/*/free_hugepages}",
	"sys/module/{nvidia,nvidia_peermem,nv_peer_mem,mlx5_core,mlx5_ib,mlx_compat,ib_core,rdma_rxe,rpcrdma}/{version,initstate,taint}",
	"sys/module/{vfio,vfio_pci,vfio_iommu_type1,kvm_intel,kvm_amd}/parameters/" +
		"{disable_idle_d3,allow_unsafe_interrupts,enable_unsafe_noiommu_mode,nested}",
	EachFunction + "{boot_vga,revision,local_cpulist,sriov_vf_device,sriov_drivers_autoprobe}",
}

// excerpts has a filter for each file that is too large or too revealing to take whole.
var excerpts = map[string]lineFilter{
	"proc/cpuinfo":  firstProcessor,
	"proc/kallsyms": peerMemorySymbols,
	"proc/modules":  moduleNames,
}

// lineFilter returns what to keep of a line, and whether to read on.
type lineFilter func(line string) (kept string, more bool)

// Alternatives returns the patterns without braces that a pattern stands for.
func Alternatives(pattern string) []string {
	before, rest, hasChoice := strings.Cut(pattern, "{")
	if !hasChoice {
		return []string{pattern}
	}
	var plain []string
	choices, after, _ := strings.Cut(rest, "}")
	for choice := range strings.SplitSeq(choices, ",") {
		plain = append(plain, Alternatives(before+choice+after)...)
	}
	return plain
}

// recordExtras records the files that the patterns name, and backgroundFiles.
func recordExtras(recorder *sysfs.Recorder, host *topology.Host, patterns []string) {
	var plain []string
	for _, pattern := range slices.Concat(patterns, backgroundFiles) {
		plain = append(plain, Alternatives(pattern)...)
	}
	slices.Sort(plain)
	for _, pattern := range slices.Compact(plain) {
		for _, narrowed := range withoutVFs(host, pattern) {
			recordMatches(recorder, narrowed)
		}
	}
	for _, device := range host.Devices {
		if device.Kind == topology.KindVF {
			dir := "sys/bus/pci/devices/" + device.Address
			_, _ = recorder.ReadLink(dir + "/physfn")
			_, _ = recorder.ReadFile(dir + "/modalias")
		}
	}
}

// withoutVFs replaces a pattern that starts with EachFunction or EachPortsCounter by one for each
// device that it applies to. It returns any other pattern as it is.
func withoutVFs(host *topology.Host, pattern string) (narrowed []string) {
	switch {
	case strings.HasPrefix(pattern, EachFunction):
		for _, device := range host.Devices {
			if device.Kind != topology.KindVF && device.Kind != topology.KindOther {
				narrowed = append(narrowed, strings.Replace(pattern, "*", device.Address, 1))
			}
		}
	case strings.HasPrefix(pattern, EachPortsCounter):
		owners := host.RDMAOwners()
		for _, device := range host.RDMA {
			if owner := owners[device]; owner == nil || owner.Kind != topology.KindVF {
				narrowed = append(narrowed, strings.Replace(pattern, "*", device.Name, 1))
			}
		}
	default:
		return []string{pattern}
	}
	return narrowed
}

// recordMatches records what a pattern without braces names. It searches the source
// and not the recorder, which would list every folder on the way.
func recordMatches(recorder *sysfs.Recorder, pattern string) {
	pattern, isFolder := strings.CutSuffix(pattern, "/")
	names, _ := fs.Glob(recorder.Source(), pattern)
	for _, name := range names {
		switch keep := excerpts[name]; {
		case isFolder:
			_, _ = recorder.ReadDir(name)
		case keep != nil:
			recordExcerpt(recorder, name, keep)
		default:
			_, _ = recorder.ReadFile(name)
		}
	}
}

// recordExcerpt records what a filter keeps of a file.
func recordExcerpt(recorder *sysfs.Recorder, name string, keep lineFilter) {
	file, err := recorder.Source().Open(name)
	if err != nil {
		return
	}
	defer file.Close()
	excerpt := []byte{}
	lines := bufio.NewScanner(file)
	for more := true; more && lines.Scan(); {
		var kept string
		kept, more = keep(lines.Text())
		excerpt = append(excerpt, kept...)
	}
	if lines.Err() == nil {
		recorder.Tree().AddFile(name, excerpt)
	}
}

func firstProcessor(line string) (string, bool) { return line + "\n", line != "" }

// peerMemorySymbols keeps the symbols of the peer-memory API. It blanks their
// addresses, which would give away the kernel's layout.
func peerMemorySymbols(line string) (string, bool) {
	if !strings.Contains(line, "register_peer_memory_client") {
		return "", true
	}
	address, rest, _ := strings.Cut(line, " ")
	return strings.Repeat("0", len(address)) + " " + rest + "\n", true
}

// moduleNames keeps each module's name and size. The rest of the line has its address.
func moduleNames(line string) (string, bool) {
	fields := strings.Fields(line)
	return strings.Join(fields[:min(len(fields), 2)], " ") + "\n", true
}
