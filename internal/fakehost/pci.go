package fakehost

import (
	"encoding/binary"
	"fmt"
	"path"
	"strings"
)

// Model is a kind of PCI function.
type Model struct {
	Vendor, Device       uint16
	SubVendor, SubDevice uint16
	Class                uint32
	Driver               string
	BARBytes             uint64
}

// These vendor IDs are not taken from package topology, because its own tests import this package.
const nvidia, mellanox = 0x10de, 0x15b3

// The models that most tests need.
var (
	A100 = Model{
		Vendor: nvidia, Device: 0x20b0, SubVendor: nvidia, SubDevice: 0x134f,
		Class: 0x030200, Driver: "nvidia", BARBytes: 64 << 30,
	}
	ConnectX6 = Model{
		Vendor: mellanox, Device: 0x101d, SubVendor: mellanox, SubDevice: 0x0016,
		Class: 0x020000, Driver: "mlx5_core", BARBytes: 32 << 20,
	}
	ConnectX6VF = Model{
		Vendor: mellanox, Device: 0x101e, SubVendor: mellanox, SubDevice: 0x0016,
		Class: 0x020000, Driver: "mlx5_core", BARBytes: 1 << 20,
	}
	ASPEED = Model{Vendor: 0x1a03, Device: 0x2000, Class: 0x030000, Driver: "ast", BARBytes: 16 << 20}
	Bridge = Model{Vendor: 0x10b5, Device: 0x8796, Class: 0x060400, Driver: "pcieport"}
)

// Function is a PCI function, or the root bus of a root complex.
type Function struct {
	Address string
	// Dir is its folder, and Config its configuration space, which may be changed in place.
	Dir    string
	Config []byte
	VFs    []*Function

	host         *Host
	parent       *Function
	domain, node int
	routingID    int
	// busBelow is the bus that the next child is put on, in slot nextSlot.
	busBelow, nextSlot int
}

// RootComplex adds a root bus on a NUMA node, or on none if node is -1. The root buses of one domain must
// be added in order, each with all of its devices before the next.
func (h *Host) RootComplex(domain, bus, node int) *Function {
	h.nextBus[domain] = bus + 1
	return &Function{host: h, Dir: fmt.Sprintf("sys/devices/pci%04x:%02x", domain, bus), domain: domain, busBelow: bus, node: node}
}

// The port types of the PCI Express capability.
const (
	portTypeAt = 0x42

	rootPort       = 4 << 4
	upstreamPort   = 5 << 4
	downstreamPort = 6 << 4
)

// Port adds a root or downstream port whose ACS redirects peer traffic, as Linux sets it when there is an
// IOMMU.
func (f *Function) Port() *Function {
	port := f.Add(Bridge)
	port.Config[portTypeAt] |= rootPort
	if f.parent != nil {
		port.Config[portTypeAt] |= downstreamPort
	}
	port.SetExtended(0x110, 0x0d, 0, 0x5f, 0x1d)
	return port
}

// Switch adds the upstream port of a switch.
func (f *Function) Switch() *Function {
	upstream := f.Add(Bridge)
	upstream.Config[portTypeAt] |= upstreamPort
	return upstream
}

// Add puts a function with a Gen4 x16 link on the bus below f.
func (f *Function) Add(model Model) *Function {
	child := f.addAt(f.busBelow<<8|f.nextSlot<<3, model)
	f.nextSlot++
	child.SetLink("current", "16.0 GT/s PCIe", 16).SetLink("max", "16.0 GT/s PCIe", 16)
	if model.Class>>8 == 0x0604 {
		child.busBelow = f.host.nextBus[f.domain]
		f.host.nextBus[f.domain]++
		child.Config[0x0e], child.Config[0x18], child.Config[0x19] = 1, byte(f.busBelow), byte(child.busBelow)
		for bridge := child; bridge.Config != nil; bridge = bridge.parent {
			bridge.Config[0x1a] = byte(child.busBelow)
		}
	}
	return child
}

// AddFunction adds function 1 to f's card.
func (f *Function) AddFunction(model Model) *Function { return f.parent.addAt(f.routingID+1, model) }

func (f *Function) addAt(routingID int, model Model) *Function {
	h := f.host
	address := fmt.Sprintf("%04x:%02x:%02x.%x", f.domain, routingID>>8, routingID>>3&0x1f, routingID&7)
	child := &Function{
		Address: address, Dir: f.Dir + "/" + address,
		host: h, parent: f, domain: f.domain, node: f.node, routingID: routingID,
	}
	h.link("sys/bus/pci/devices/"+address, child.Dir)
	for name, id := range map[string]uint16{
		"vendor": model.Vendor, "device": model.Device, "subsystem_vendor": model.SubVendor, "subsystem_device": model.SubDevice,
	} {
		child.Set(name, fmt.Sprintf("0x%04x", id))
	}
	child.Set("class", fmt.Sprintf("0x%06x", model.Class))
	child.Set("modalias", fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi%02X",
		model.Vendor, model.Device, model.SubVendor, model.SubDevice, model.Class>>16, model.Class>>8&0xff, model.Class&0xff))
	child.Set("irq", 0)
	child.Set("revision", "0x00")
	child.Set("numa_node", f.node)
	if f.node >= 0 {
		child.Set("local_cpus", mask(8*f.node, 8))
	}
	regions := strings.Repeat(fmt.Sprintf("0x%016x 0x%016[1]x 0x%016[1]x\n", 0), 12)
	if model.BARBytes > 0 {
		const start, flags = 1 << 44, 0x14220c
		regions = fmt.Sprintf("0x%016x 0x%016x 0x%016x\n", start, start+model.BARBytes-1, flags) + regions
	}
	h.AddFile(child.Dir+"/resource", []byte(regions))
	child.Config = newConfig(model)
	h.AddFile(child.Dir+"/config", child.Config)
	group := fmt.Sprint("sys/kernel/iommu_groups/", h.groups)
	h.groups++
	h.Set(group+"/type", "identity")
	h.link(child.Dir+"/iommu_group", group)
	return child.Bind(model.Driver)
}

// newConfig returns a configuration space with a PCI Express capability and a serial number. The next
// extended capability goes at 0x110.
func newConfig(model Model) []byte {
	config := make([]byte, 4096)
	put := binary.LittleEndian.PutUint16
	put(config, model.Vendor)
	put(config[2:], model.Device)
	binary.LittleEndian.PutUint32(config[8:], model.Class<<8)
	config[6], config[0x34], config[0x40], config[0x42] = 0x10, 0x40, 0x10, 0x02
	put(config[0x4c:], 16<<4|4)
	put(config[0x52:], 16<<4|4)
	copy(config[0x100:], "\x03\x00\x01\x11"+Serial)
	return config
}

// Serial is every function's Device Serial Number.
const Serial = "SERIAL42"

// SetExtended writes an extended capability, with 16-bit registers after its header.
func (f *Function) SetExtended(offset int, id uint16, next int, registers ...uint16) {
	for i, word := range append([]uint16{id, uint16(next<<4 | 1)}, registers...) {
		binary.LittleEndian.PutUint16(f.Config[offset+2*i:], word)
	}
}

// Set writes one of f's attributes.
func (f *Function) Set(name string, value any) { f.host.Set(f.Dir+"/"+name, value) }

// SetLink sets the "current" or "max" link.
func (f *Function) SetLink(which, speed string, width int) *Function {
	f.Set(which+"_link_speed", speed)
	f.Set(which+"_link_width", width)
	return f
}

// Bind sets the driver, unless it is "".
func (f *Function) Bind(driver string) *Function {
	if driver != "" {
		f.host.AddDir("sys/bus/pci/drivers/" + driver)
		f.host.link(f.Dir+"/driver", "sys/bus/pci/drivers/"+driver)
	}
	return f
}

// WithVFs enables that many ConnectX VFs. The first is two functions after f.
func (f *Function) WithVFs(count int) *Function {
	const total, offset, stride = 127, 2, 1
	f.Set("sriov_totalvfs", total)
	f.Set("sriov_numvfs", count)
	f.SetExtended(0x110, 0x10, 0, 0, 0, 1, 0, total, total, uint16(count), 0, offset, stride)
	for index := range count {
		vf := f.parent.addAt(f.routingID+offset+index*stride, ConnectX6VF)
		f.host.link(fmt.Sprint(f.Dir, "/virtfn", index), vf.Dir)
		f.host.link(vf.Dir+"/physfn", f.Dir)
		f.VFs = append(f.VFs, vf)
	}
	return f
}

func (f *Function) addToClass(class, name string) string {
	dir := path.Join(f.Dir, class, name)
	f.host.link(path.Join("sys/class", class, name), dir)
	f.host.link(dir+"/device", f.Dir)
	return dir
}

// WithNetdev adds an interface whose MAC is 0c:42:a1:00 and f's routing ID.
func (f *Function) WithNetdev(name string) *Function {
	f.host.Set(f.addToClass("net", name)+"/address", fmt.Sprintf("0c:42:a1:00:%02x:%02x", f.routingID>>8, f.routingID&0xff))
	return f
}

// WithRDMA adds an active RoCE device with a link-local GID and one for
// 10.20.30.N, where N counts the devices from 1.
func (f *Function) WithRDMA(name string) *Function {
	h, dir := f.host, f.addToClass("infiniband", name)
	h.ports++
	h.Set(dir+"/node_guid", fmt.Sprintf("0c42:a1ff:fe00:%04x", f.routingID))
	h.Set(dir+"/node_desc", "bench7 "+name)
	h.Set(dir+"/fw_ver", "22.39.1002")
	port := dir + "/ports/1/"
	h.Set(port+"state", "4: ACTIVE")
	h.Set(port+"rate", "200 Gb/sec (4X HDR)")
	h.Set(port+"link_layer", "Ethernet")
	h.Set(port+"lid", "0x0")
	gids := []string{
		fmt.Sprintf("fe80:0000:0000:0000:0e42:a1ff:fe00:%04x", f.routingID),
		fmt.Sprintf("0000:0000:0000:0000:0000:ffff:0a14:%04x", 30<<8+h.ports),
	}
	const tableSize = 16
	for index := range tableSize {
		h.Set(fmt.Sprint(port, "gids/", index), "0000"+strings.Repeat(":0000", 7))
		if index < len(gids) {
			h.Set(fmt.Sprint(port, "gids/", index), gids[index])
			h.Set(fmt.Sprint(port, "gid_attrs/types/", index), "RoCE v2")
		}
	}
	return f
}
