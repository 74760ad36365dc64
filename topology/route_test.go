package topology_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"hydra/internal/fakehost"
	"hydra/topology"
)

// placedDevice is where a device was put, in the words of nvidia-smi's legend.
type placedDevice struct {
	address                string
	node, hostBridge, port int
	nearestSwitch          *fakehost.Function
}

func (a placedDevice) pathTo(b placedDevice) topology.Path {
	switch {
	case a.address == b.address, a.nearestSwitch != nil && a.nearestSwitch == b.nearestSwitch:
		return topology.PIX
	case a.hostBridge == b.hostBridge && a.port == b.port:
		return topology.PXB
	case a.hostBridge == b.hostBridge:
		return topology.PHB
	case a.node == b.node:
		return topology.NODE
	}
	return topology.SYS
}

func growRandomly(random *rand.Rand, port *fakehost.Function, at placedDevice, depth int) []placedDevice {
	if depth == 0 || random.IntN(3) == 0 {
		at.address = port.Add([]fakehost.Model{fakehost.A100, fakehost.ConnectX6}[random.IntN(2)]).Address
		return []placedDevice{at}
	}
	at.nearestSwitch = port.Switch()
	var placed []placedDevice
	for range 1 + random.IntN(2) {
		placed = append(placed, growRandomly(random, at.nearestSwitch.Port(), at, depth-1)...)
	}
	return placed
}

func TestPathsOnRandomHosts(t *testing.T) {
	seen := map[topology.Path]bool{}
	for seed := range uint64(20) {
		random, fake := rand.New(rand.NewPCG(seed, 0)), fakehost.New(2)
		var placed []placedDevice
		for hostBridge := range 3 {
			node := random.IntN(2)
			root := fake.RootComplex(0, 0x40*hostBridge, node)
			for port := range 2 {
				at := placedDevice{node: node, hostBridge: hostBridge, port: port}
				placed = append(placed, growRandomly(random, root.Port(), at, 3)...)
			}
		}
		host := read(t, fake)
		for _, a := range placed {
			for _, b := range placed {
				route, want := topology.RouteBetween(host.Device(a.address), host.Device(b.address)), a.pathTo(b)
				seen[want] = true
				isNear := want == topology.PIX || want == topology.PXB
				if route.Path != want || (a != b && *route.NCCLNearEnough != isNear) || route.NCCLPath == topology.NODE {
					t.Fatalf("seed %d: %s to %s is %+v, want %s", seed, a.address, b.address, route, want)
				}
			}
		}
	}
	expect(t, "classes that came up", len(seen), 5)
}

func TestAVFCountsAsItsPF(t *testing.T) {
	host := read(t, fakehost.TwoGPUs())
	route := topology.RouteBetween(host.Device(nearGPU), host.Device(lastVF))
	expect(t, "path", route.Path, topology.PIX)
	expect(t, "bridges", addresses(route.Bridges), []string{"0000:22:00.0", "0000:21:00.0", "0000:22:01.0"})
	expect(t, "ceiling", route.Narrowest.Link.Gbps, 252.06)
}

func TestNarrowestLink(t *testing.T) {
	fake := fakehost.New(1)
	root := fake.RootComplex(0, 0, 0)
	thinPort := root.Port().SetLink("max", "32.0 GT/s PCIe", 4)
	upstream := thinPort.Switch().SetLink("current", "16.0 GT/s PCIe", 4)
	idleGPU := upstream.Port().Add(fakehost.A100).SetLink("current", "2.5 GT/s PCIe", 16)
	beside := upstream.Port().Add(fakehost.ConnectX6)
	outside := root.Port().Add(fakehost.ConnectX6)
	host := read(t, fake)

	within := topology.RouteBetween(host.Device(idleGPU.Address), host.Device(beside.Address))
	expect(t, "now", []any{within.Narrowest.Device.Address, within.Narrowest.Link.Gbps}, []any{idleGPU.Address, 32.0})
	expect(t, "at most, as the uplink is not crossed", within.NarrowestMax.Link.Gbps, 252.06)

	across := topology.RouteBetween(host.Device(idleGPU.Address), host.Device(outside.Address))
	expect(t, "at most", []any{across.NarrowestMax.Device.Address, across.NarrowestMax.Link.Gbps}, []any{upstream.Address, 63.02})

	nic := host.Device(outside.Address)
	nic.Link, nic.Parent.Link = nil, nil
	expect(t, "with one link unknown", topology.RouteBetween(host.Device(idleGPU.Address), nic).Narrowest, nil)
}

func TestNCCLMergesBroadcomPartitions(t *testing.T) {
	for name, c := range map[string]struct {
		chip, upper, lower, lowerVendor uint16
		want                            topology.Path
	}{
		"gen 4":                  {0xc010, 0xa096, 0xa096, 0x1000, topology.PIX},
		"gen 5":                  {0xc030, 0x0072, 0x100b, 0x1000, topology.PIX},
		"gen 5, both top levels": {0xc030, 0x0072, 0x0072, 0x1000, topology.PXB},
		"another board's switch": {0xc010, 0xa096, 0xa096, 0x10de, topology.PXB},
	} {
		fake := fakehost.New(1)
		model := fakehost.Model{Vendor: 0x1000, Device: c.chip, SubVendor: 0x1000, SubDevice: c.upper, Class: 0x060400}
		upper := fake.RootComplex(0, 0, 0).Port().Add(model)
		upper.Port().Add(fakehost.ConnectX6)
		model.SubVendor, model.SubDevice = c.lowerVendor, c.lower
		upper.Port().Add(model).Port().Add(fakehost.A100)
		host := read(t, fake)
		route := topology.RouteBetween(host.GPUs()[0], host.NICs()[0])
		expect(t, name, []topology.Path{route.Path, route.NCCLPath}, []topology.Path{topology.PXB, c.want})
	}
}

func TestNCCLLetsGraceCrossTheCPU(t *testing.T) {
	fake := fakehost.New(1)
	fake.RootComplex(9, 0, 0).Port().Add(fakehost.Model{Vendor: 0x10de, Device: 0x2342, Class: 0x030200})
	fake.RootComplex(1, 0, 0).Port().Add(fakehost.ConnectX6)
	host := read(t, fake)
	expect(t, "near enough", topology.RouteBetween(host.GPUs()[0], host.NICs()[0]).NCCLNearEnough, new(true))
}

func TestDistanceOrdersPaths(t *testing.T) {
	paths := []topology.Path{topology.PIX, topology.PXB, topology.PHB, topology.NODE, topology.SYS, ""}
	for i, path := range slices.Backward(paths) {
		expect(t, string(path), path.Distance(), i)
	}
}
