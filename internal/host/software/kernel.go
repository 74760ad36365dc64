package software

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// PeerMemoryAPI is the function that nvidia-peermem needs of the RDMA stack.
const PeerMemoryAPI = "ib_register_peer_memory_client"

// PeerMemory is what decides whether nvidia-peermem can load.
type PeerMemory struct {
	// InKernel says whether the running RDMA stack has the API, and InHeaders
	// whether a module built now would find it.
	InKernel  *bool `json:"in_kernel"`
	InHeaders bool  `json:"in_headers"`
	// InModule is false for the stub that is built when the API is not found.
	InModule *bool `json:"in_module"`
	// Stale says that the module was built against another version of the API.
	Stale bool `json:"stale"`
}

var (
	wantedModules = []string{"nvidia", "nvidia_peermem", "nv_peer_mem", "ib_core", "rdma_rxe", "rpcrdma", "mlx_compat"}
	wantedOptions = []string{"CONFIG_DMA_SHARED_BUFFER", "CONFIG_INFINIBAND_USER_MEM", "CONFIG_INFINIBAND_ON_DEMAND_PAGING"}
)

func (r root) modules(release string) map[string]string {
	for _, dir := range []string{"lib/modules/" + release, "usr/lib/modules/" + release} {
		if release == "" || !r.exists(dir) {
			continue
		}
		modules := map[string]string{}
		add := func(file, where string) {
			name, _, _ := strings.Cut(path.Base(file), ".ko")
			// Debian names NVIDIA's modules nvidia-current-peermem and the like.
			name = strings.NewReplacer("-current", "", "-open", "", "-", "_").Replace(name)
			if slices.Contains(wantedModules, name) {
				modules[name] = where
			}
		}
		for line := range strings.Lines(string(r.read(dir + "/modules.builtin"))) {
			add(line, "")
		}
		index := r.read(dir + "/modules.dep")
		for line := range strings.Lines(string(index)) {
			file, _, _ := strings.Cut(line, ":")
			add(file, path.Join(dir, file))
		}
		if index != nil {
			return modules
		}
		// A copied folder may hold a module without the index, and then shows no absence.
		if files, _ := fs.Glob(r.FS, dir+"/updates/dkms/nvidia*peermem.ko*"); len(files) > 0 {
			return map[string]string{"nvidia_peermem": files[0], Unindexed: ""}
		}
	}
	return nil
}

// Unindexed is among Facts.Modules if those are only some of the kernel's.
const Unindexed = "(unindexed)"

func (r root) kernelConfig(release string) []string {
	config := r.read("boot/config-" + release)
	if config == nil {
		return nil
	}
	config = append([]byte("\n"), config...)
	return slices.DeleteFunc(slices.Clone(wantedOptions), func(option string) bool { return !bytes.Contains(config, []byte("\n"+option+"=")) })
}

func (r root) peerMemory(release, moduleFile string) (facts PeerMemory) {
	if line, readable := r.lineWith("proc/kallsyms", " "+PeerMemoryAPI); readable {
		facts.InKernel = new(line != "")
	}
	var exported string
	for _, dir := range []string{"usr/src/ofa_kernel/x86_64/" + release, "usr/src/ofa_kernel/" + release, "usr/src/ofa_kernel/default", "lib/modules/" + release + "/build"} {
		if line, _ := r.lineWith(dir+"/Module.symvers", "\t"+PeerMemoryAPI+"\t"); line != "" {
			exported, _, _ = strings.Cut(line, "\t")
			break
		}
	}
	facts.InHeaders = exported != ""
	if module := r.unpacked(moduleFile); len(module) > 0 {
		facts.InModule = new(bytes.Contains(module, []byte(PeerMemoryAPI)))
		have, err := strconv.ParseUint(exported, 0, 32)
		wanted, known := wantedCRC(module)
		facts.Stale = known && err == nil && have != 0 && uint32(have) != wanted
	}
	return facts
}

func (r root) unpacked(name string) []byte {
	data := r.read(name)
	var reader io.Reader = bytes.NewReader(data)
	var err error
	switch path.Ext(name) {
	case ".xz":
		reader, err = xz.NewReader(reader)
	case ".gz":
		reader, err = gzip.NewReader(reader)
	case ".zst":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(reader, zstd.WithDecoderMaxMemory(mostBytes)); err == nil {
			defer decoder.Close()
		}
		reader = decoder
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(reader, mostBytes))
	}
	if err != nil {
		return nil
	}
	return data
}

// wantedCRC reads the table of symbol versions: entries of a long and a name.
func wantedCRC(module []byte) (crc uint32, known bool) {
	const entrySize, nameOffset = 64, 8
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || file.Section("__versions") == nil {
		return 0, false
	}
	table, _ := io.ReadAll(io.LimitReader(file.Section("__versions").Open(), mostBytes))
	at := bytes.Index(table, []byte(PeerMemoryAPI+"\x00"))
	if at%entrySize != nameOffset {
		return 0, false
	}
	return uint32(file.ByteOrder.Uint64(table[at-nameOffset:])), true
}

// The kernel's words for troubles that leave no other trace.
var (
	StalePeermem  = regexp.MustCompile(`peermem: disagrees about version`)
	NoPeermemAPI  = regexp.MustCompile(`peermem: Unknown symbol ib_\w+ \(err -2\)`)
	NoVFMemory    = regexp.MustCompile(`not enough MMIO resources for SR-IOV`)
	NoVFBus       = regexp.MustCompile(`unknown header type 7f|can't enable \d+ VFs \(bus \w+ out of range`)
	InvalidBAR    = regexp.MustCompile(`PCI I/O region assigned to your NVIDIA device is invalid`)
	StuckUnplug   = regexp.MustCompile(`Relaying device request to user \(#[1-9]\d*0\)|No device request channel registered`)
	StuckGPU      = regexp.MustCompile(`stuck in D3|Unable to change power state from D3|not ready \d+ms after .*giving up`)
	NeedsIdentity = regexp.MustCompile(`ineligible for IOMMU domain attach|requested this device have a 1:1 IOMMU mapping`)
	UntrustedVF   = regexp.MustCompile(`(?i)attempt(ed|ing) to override administratively set MAC|spoofed packets detected`)
	PageFault     = regexp.MustCompile(`IO_PAGE_FAULT|DMAR: \[DMA (Read|Write)`)
)

func troubles(log []byte) []string {
	const keptOfEach, longest = 8, 240
	// Searching for plain words first keeps a long log quick.
	words := []string{"peermem", "SR-IOV", "header type", "VFs", "NVRM", "request", "D3", "not ready", "IOMMU", "MAC", "poofed", "FAULT", "DMAR"}
	patterns := []*regexp.Regexp{StalePeermem, NoPeermemAPI, NoVFMemory, NoVFBus, InvalidBAR, StuckUnplug, StuckGPU, NeedsIdentity, UntrustedVF, PageFault}
	kept, counts := []string{}, make([]int, len(patterns))
	for _, line := range slices.Backward(strings.Split(string(log), "\n")) {
		if !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) }) {
			continue
		}
		for i, pattern := range patterns {
			if counts[i] < keptOfEach && pattern.MatchString(line) {
				counts[i]++
				kept = append(kept, fmt.Sprintf("%.*s", longest, strings.TrimLeft(line, "<0123456789>")))
			}
		}
	}
	return kept
}
