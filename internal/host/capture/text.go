package capture

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/topology"
)

const (
	runLspci  = "run `sudo lspci -Dnnvvv > lspci.txt` on that machine"
	runLstopo = "run `lstopo --whole-io --of xml > topo.xml` on that machine"
)

// textFormat is a kind of text, known by a pattern. Without parse, it is one
// that people have at hand but that cannot serve.
type textFormat struct {
	name    string
	pattern string
	parse   func([]byte) (*topology.Host, error)
	// fromMatch skips what stands above the pattern, such as a shell prompt.
	fromMatch bool
	lacks     string
	fix       string
}

// textFormats are tried in order.
var textFormats = []textFormat{
	{name: "hwloc XML", pattern: `<topology(\s+version=[^>]*)?>\s*<`, parse: topology.ParseHwloc, fromMatch: true, fix: runLstopo},
	{name: "NCCL topology XML", pattern: `<system(\s+version\s*=[^>]*)?>\s*<(cpu|!--|/system)`, parse: topology.ParseNCCL, fromMatch: true,
		fix: "run an NCCL job with NCCL_TOPO_DUMP_FILE=topo.xml on that machine"},
	{name: "lspci output", pattern: `(?m)^\s*(Control: I/O|Flags: .*devsel|00:( [[:xdigit:]]{2}){16})`, parse: topology.ParseLspci, fix: runLspci},
	{name: "the output of `lspci -t`", pattern: `(?m)^\s*[-+\\]*-\[[[:xdigit:]]{4,}:[[:xdigit:]]{2}\]-`, lacks: "has no device classes", fix: runLspci},
	{name: "the output of `nvidia-smi -q`", pattern: `NVSMI LOG|<nvidia_smi_log>`, lacks: "has no bridges or NICs", fix: runLspci},
	{name: "the output of `lspci -m`", pattern: `(?m)^(Slot|Device):\s+[[:xdigit:]:]+\.\d$|^[[:xdigit:]:]+\.\d "`, lacks: "has no bus numbers", fix: runLspci},
	{name: "lspci's short listing", pattern: `(?m)^\s*([[:xdigit:]:.]+/)*[[:xdigit:]:]*[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]\s+\S.*: `, lacks: "does not show the bridges' buses", fix: runLspci},
	{name: "the output of `nvidia-smi topo`", pattern: `(?m)^\s*GPU0\s+X\s`, lacks: "has no PCI addresses", fix: runLspci},
	{name: "the text output of lstopo", pattern: `(?m)^Machine \(`, lacks: "has no device IDs", fix: runLstopo},
	{name: "a ttar archive", pattern: `^# Archive created by ttar`, lacks: "hydra does not unpack", fix: "unpack it with `ttar -x -f FILE`, and give --from the folder"},
	{name: "the output of `hydra topo -o json`", pattern: `"schema":\s*\d+,[^\[]*"numa_nodes"`, lacks: "is a report, not a capture", fix: takeSnapshot},
}

func openText(data []byte) (*Capture, error) {
	text := asTyped(data)
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, problem.Input("it is empty", takeSnapshot)
	}
	if bytes.Contains(text, []byte(`"hydra_snapshot"`)) {
		return openSnapshot(text)
	}
	// A format shows itself early, and searching all of a large text is slow.
	const headBytes = 64 << 10
	head := text[:min(len(text), headBytes)]
	for _, format := range textFormats {
		match := regexp.MustCompile(format.pattern).FindIndex(head)
		switch {
		case match == nil:
			continue
		case format.parse == nil:
			return nil, problem.Input(fmt.Sprintf("it is %s, which %s", format.name, format.lacks), format.fix)
		case format.fromMatch:
			// The newlines stay, so that an error names the right line.
			text = append(bytes.Repeat([]byte("\n"), bytes.Count(text[:match[0]], []byte("\n"))), text[match[0]:]...)
		}
		host, err := format.parse(text)
		if err != nil {
			return nil, problem.Input(fmt.Sprintf("as %s: %v", format.name, err), format.fix)
		}
		return &Capture{Format: format.name, Topology: host}, nil
	}
	return nil, problem.Input("it is not a hydra snapshot, a tar of sysfs, hwloc XML, NCCL topology XML or lspci output",
		takeSnapshot+", or `sudo lspci -Dnnvvv > lspci.txt`")
}

// asTyped undoes what Windows, terminals and web pages do to saved text.
func asTyped(data []byte) []byte {
	typed := strings.ToValidUTF8(text.Decode(data), "\uFFFD")
	typed = strings.NewReplacer("\uFEFF", "", "\u00a0", " ").Replace(typed)
	return []byte(ansi.Strip(typed))
}
