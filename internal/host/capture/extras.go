package capture

import (
	"bufio"
	"io/fs"
	"strings"

	"hydra/internal/base/sysfs"
	"hydra/topology"
)

// extraFiles are the small files that tell whether a host is ready for
// passthrough and GPUDirect. Braces hold alternatives.
var extraFiles = []string{
	"proc/{cmdline,version,meminfo,self/limits}",
	"proc/sys/kernel/{osrelease,tainted}",
	"proc/sys/net/ipv4/conf/*/{arp_ignore,arp_announce,arp_filter,rp_filter}",
	"proc/driver/nvidia/{version,params,gpus/*/information}",
	"sys/class/dmi/id/{sys_vendor,product_name,bios_version}",
	"sys/class/infiniband/*/{hca_type,board_id,node_desc,node_type,sys_image_guid}",
	"sys/class/infiniband/*/ports/*/{phys_state,sm_lid,pkeys/0}",
	"sys/class/infiniband_verbs/*/ibdev",
	"sys/class/net/*/{address,type,mtu,flags,operstate,speed,mode,ifindex,phys_port_name}",
	"sys/devices/system/cpu/online",
	"sys/devices/system/cpu/cpu[0-9]*/topology/{thread_siblings_list,physical_package_id}",
	"sys/devices/system/node/node*/{distance,hugepages/*/nr_hugepages,hugepages/*/free_hugepages}",
	"sys/firmware/efi/efivars/SecureBoot-*",
	"sys/hypervisor/type",
	"sys/kernel/iommu_groups/*/{type,reserved_regions}",
	"sys/kernel/mm/memory_peers/*/version",
	"sys/kernel/security/lockdown",
	"sys/module/{nvidia,nvidia_peermem,nv_peer_mem,mlx5_core,mlx5_ib,mlx_compat,ib_core,rdma_rxe,rpcrdma}/{version,initstate,taint}",
	"sys/module/{vfio,vfio_pci,vfio_iommu_type1,kvm_intel,kvm_amd}/parameters/{disable_idle_d3,allow_unsafe_interrupts,enable_unsafe_noiommu_mode,nested}",
	"run/nvidia-topologyd/virtualTopology.xml",
	"etc/{os-release,libibverbs.d/*}",
}

// extraListings are the folders where the names alone tell enough.
var extraListings = []string{"sys/class/iommu", "sys/firmware/acpi/tables", "sys/module", "sys/bus/pci/drivers", "sys/kernel/mm/memory_peers"}

// These are taken of every GPU, NIC and bridge. sriov_numvfs and driver_override
// must never be among them: reading either waits for the device's lock, which a
// stuck unbind holds for good.
const (
	extraFunctionFiles = "{ari_enabled,power_state,reset_method,boot_vga,revision,local_cpulist," +
		"sriov_offset,sriov_stride,sriov_vf_device,sriov_drivers_autoprobe,sriov/*/node,sriov/*/port,sriov/*/policy}"
	extraPortFiles = "infiniband/*/ports/*/counters/{symbol_error,link_downed,link_error_recovery,port_rcv_errors,port_xmit_discards}"
)

func recordExtras(recorder *sysfs.Recorder, host *topology.Host) {
	for _, dir := range extraListings {
		_, _ = recorder.ReadDir(dir)
	}
	for _, pattern := range extraFiles {
		recordMatches(recorder, pattern)
	}
	for _, device := range host.Devices {
		dir := "sys/bus/pci/devices/" + device.Address
		switch device.Kind {
		case topology.KindOther:
		case topology.KindVF:
			_, _ = recorder.ReadLink(dir + "/physfn")
			recordMatches(recorder, dir+"/modalias")
		default:
			recordMatches(recorder, dir+"/"+extraFunctionFiles)
			recordMatches(recorder, dir+"/"+extraPortFiles)
		}
	}
	recordExcerpt(recorder, "proc/cpuinfo", firstProcessor)
	recordExcerpt(recorder, "proc/kallsyms", peerMemorySymbols)
}

// recordMatches searches the source itself, so that the folders on the way are
// not recorded whole.
func recordMatches(recorder *sysfs.Recorder, pattern string) {
	before, rest, hasChoice := strings.Cut(pattern, "{")
	if hasChoice {
		choices, after, _ := strings.Cut(rest, "}")
		for choice := range strings.SplitSeq(choices, ",") {
			recordMatches(recorder, before+choice+after)
		}
		return
	}
	names, _ := fs.Glob(recorder.Source(), pattern)
	for _, name := range names {
		_, _ = recorder.ReadFile(name)
	}
}

// recordExcerpt takes part of a file that is too large to take whole. keep
// returns what to take of a line, and whether to read on.
func recordExcerpt(recorder *sysfs.Recorder, name string, keep func(line string) (string, bool)) {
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

// peerMemorySymbols blanks the address, which would give away the kernel's layout.
func peerMemorySymbols(line string) (string, bool) {
	if !strings.Contains(line, "register_peer_memory_client") {
		return "", true
	}
	address, rest, _ := strings.Cut(line, " ")
	return strings.Repeat("0", len(address)) + " " + rest + "\n", true
}
