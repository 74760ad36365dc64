package capture

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"

	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/topology"
)

const (
	runLspci  = "run `sudo lspci -Dnnvvv > lspci.txt` on that machine"
	runLstopo = "run `lstopo --whole-io --of xml > topo.xml` on that machine"
)

// textFormat is a kind of text that is recognised by a pattern. One without parse is recognised only to
// tell the user why it cannot be used.
type textFormat struct {
	name    string
	pattern string
	parse   func([]byte) (*topology.Host, error)
	// fromMatch skips what stands above the pattern, such as a shell prompt.
	fromMatch bool
	// lacks says why a format without parse cannot be used. It follows "it is NAME, which".
	lacks string
	fix   string
}

// textFormats are tried in order.
var textFormats = []textFormat{
	{
		name:      "hwloc XML",
		pattern:   `<topology(\s+version=[^>]*)?>\s*<`,
		parse:     topology.ParseHwloc,
		fromMatch: true,
		fix:       runLstopo,
	},
	{
		name:      "NCCL topology XML",
		pattern:   `<system(\s+version\s*=[^>]*)?>\s*<(cpu|!--|/system)`,
		parse:     topology.ParseNCCL,
		fromMatch: true,
		fix:       "run an NCCL job with NCCL_TOPO_DUMP_FILE=topo.xml on that machine",
	},
	{
		name:    "lspci output",
		pattern: `(?m)^\s*(Control: I/O|Flags: .*devsel|00:( [[:xdigit:]]{2}){16})`,
		parse:   topology.ParseLspci,
		fix:     runLspci,
	},
	{
		name:    "the output of `lspci -t`",
		pattern: `(?m)^\s*[-+\\]*-\[[[:xdigit:]]{4,}:[[:xdigit:]]{2}\]-`,
		lacks:   "has no device classes",
		fix:     runLspci,
	},
	{
		name:    "the output of `nvidia-smi -q`",
		pattern: `NVSMI LOG|<nvidia_smi_log>`,
		lacks:   "has no bridges or NICs",
		fix:     runLspci,
	},
	{
		name:    "the output of `lspci -m`",
		pattern: `(?m)^(Slot|Device):\s+[[:xdigit:]:]+\.\d$|^[[:xdigit:]:]+\.\d "`,
		lacks:   "has no bus numbers",
		fix:     runLspci,
	},
	{
		name:    "lspci's short listing",
		pattern: `(?m)^\s*([[:xdigit:]:.]+/)*[[:xdigit:]:]*[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]\s+\S.*: `,
		lacks:   "does not show the bridges' buses",
		fix:     runLspci,
	},
	{
		name:    "the output of `nvidia-smi topo`",
		pattern: `(?m)^\s*GPU0\s+X\s`,
		lacks:   "has no PCI addresses",
		fix:     runLspci,
	},
	{
		name:    "the text output of lstopo",
		pattern: `(?m)^Machine \(`,
		lacks:   "has no device IDs",
		fix:     runLstopo,
	},
	{
		name:    "a ttar archive",
		pattern: `^# Archive created by ttar`,
		lacks:   "hydra does not unpack",
		fix:     "unpack it with `ttar -x -f FILE`, and give --from the folder",
	},
	{
		name:    "the output of `hydra topo -o json`",
		pattern: `"schema":\s*\d+,[^\[]*"numa_nodes"`,
		lacks:   "is a report, not a capture",
		fix:     takeSnapshot,
	},
}

// openText recognises the format of a text and parses it.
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

// asTyped decodes saved text, and undoes what Windows, terminals and web pages did to it.
func asTyped(data []byte) []byte {
	decoded := text.DecodePasted(data)
	typed := make([]byte, 0, len(decoded))
	for line := range strings.Lines(decoded) {
		typed = append(typed, withoutEscapes(line)...)
	}
	return typed
}

// withoutEscapes removes the terminal's escape sequences from one line. It works on a line, because
// ansi.Strip would drop all the text after a sequence that is cut short, such as a window title.
func withoutEscapes(line string) string {
	if strings.IndexByte(line, ansi.ESC) < 0 {
		return line
	}
	content := strings.TrimSuffix(line, "\n")
	stripped := ansi.Strip(windowTitle().ReplaceAllString(content, ""))
	return strings.ToValidUTF8(stripped, "") + line[len(content):]
}

// windowTitle matches the sequence with which a prompt sets the window's title. ansi.Strip would leave part
// of a title in UTF-8, because it ends the sequence at the byte 0x9c even within a character such as Ü.
var windowTitle = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\][^\a]*\a`) })
