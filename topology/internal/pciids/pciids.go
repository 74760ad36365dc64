// Package pciids looks names up in the system's pci.ids. It searches the text
// for the few vendors that a host has, because parsing all of it takes longer
// than reading the host does.
package pciids

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var locations = []string{
	"/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids",
	"/usr/share/misc/pci.ids.gz", "/usr/share/hwdata/pci.ids.gz", "/usr/share/pci.ids.gz",
}

var installedText = sync.OnceValue(func() []byte {
	for _, path := range locations {
		if text, err := readFile(path); err == nil {
			return text
		}
	}
	return nil
})

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if strings.HasSuffix(path, ".gz") {
		unpacked, err := gzip.NewReader(file)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(unpacked)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	// Mapping spares the heap a megabyte. Updates replace the file and never shorten it.
	return unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
}

// Names answers from one pci.ids text. It is not safe for concurrent use.
type Names struct {
	text     []byte
	sections map[uint16][]byte
	devices  map[[2]uint16]string
	vendors  map[string]uint16
}

// Installed returns the system's names, which are none without a pci.ids.
func Installed() *Names { return New(installedText()) }

// New returns the names in text.
func New(text []byte) *Names {
	return &Names{text: text, sections: map[uint16][]byte{}, devices: map[[2]uint16]string{}}
}

// DeviceName returns a device's name without its vendor's, or "".
func (n *Names) DeviceName(vendor, device uint16) string {
	key := [2]uint16{vendor, device}
	name, cached := n.devices[key]
	if !cached {
		_, rest, _ := bytes.Cut(n.section(vendor), fmt.Appendf(nil, "\n\t%04x  ", device))
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		name = string(bytes.TrimSpace(line))
		n.devices[key] = name
	}
	return name
}

// Identify undoes lspci's "vendor device" description. An ID is zero where the
// name is not listed or, for a device, where several share it.
func (n *Names) Identify(description string) (vendor, device uint16, deviceName string) {
	n.indexVendors()
	for end := len(description); end > 0; end = strings.LastIndexByte(description[:end], ' ') {
		vendor, listed := n.vendors[description[:end]]
		if !listed {
			continue
		}
		deviceName = strings.TrimSpace(description[end:])
		section, ending := n.section(vendor), []byte("  "+deviceName+"\n")
		var matches []uint16
		for line := range bytes.Lines(section) {
			const idEnd = len("\t0000")
			if len(line) == idEnd+len(ending) && bytes.HasSuffix(line, ending) {
				if id, err := strconv.ParseUint(string(line[1:idEnd]), 16, 16); err == nil {
					matches = append(matches, uint16(id))
				}
			}
		}
		if len(matches) == 1 {
			device = matches[0]
		}
		return vendor, device, deviceName
	}
	return 0, 0, description
}

func (n *Names) indexVendors() {
	if n.vendors != nil {
		return
	}
	n.vendors = map[string]uint16{}
	for line := range bytes.Lines(n.text) {
		if !startsSection(line) {
			continue
		}
		idText, name, _ := strings.Cut(strings.TrimSpace(string(line)), "  ")
		id, err := strconv.ParseUint(idText, 16, 16)
		if err != nil {
			continue
		}
		// Of two IDs with one name, the one with more devices is the likelier.
		if other, taken := n.vendors[name]; !taken || len(n.section(uint16(id))) > len(n.section(other)) {
			n.vendors[name] = uint16(id)
		}
	}
}

// section returns the rest of a vendor's line and the lines of its devices.
func (n *Names) section(vendor uint16) []byte {
	section, cached := n.sections[vendor]
	if cached {
		return section
	}
	// The search starts at the digits: a newline is too common a first byte.
	heading := fmt.Appendf(nil, "%04x  ", vendor)
	for rest := n.text; section == nil; {
		before, after, found := bytes.Cut(rest, heading)
		if !found {
			break
		}
		if len(before) == 0 || before[len(before)-1] == '\n' {
			section = untilNextSection(after)
		}
		rest = after
	}
	n.sections[vendor] = section
	return section
}

func untilNextSection(text []byte) []byte {
	end := 0
	for line := range bytes.Lines(text) {
		if end > 0 && startsSection(line) {
			break
		}
		end += len(line)
	}
	return text[:end]
}

func startsSection(line []byte) bool { return line[0] != '\t' && line[0] != '#' && line[0] != '\n' }
