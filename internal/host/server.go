package host

import (
	"io/fs"
	"log/slog"
	"strings"

	"github.com/jaypipes/ghw"
	"github.com/jaypipes/ghw/pkg/util"
)

// Server is what the firmware says of a machine. It leaves out the serial number and
// the UUID, since reports and snapshots are passed on. An empty field is unknown.
type Server struct {
	// Model is the vendor and the product's name.
	Model       string `json:"model,omitempty"`
	BIOSVersion string `json:"bios_version,omitempty"`
}

// ReadServer describes the machine whose root folder is at root.
func ReadServer(root string) Server {
	// ghw would warn on stderr of each file that it cannot read, and only root may read some.
	options := []any{ghw.WithChroot(root), ghw.WithLogger(slog.New(slog.DiscardHandler))}
	var server Server
	if product, err := ghw.Product(options...); err == nil {
		server.Model = modelName(known(product.Vendor), known(product.Name))
	}
	if bios, err := ghw.BIOS(options...); err == nil {
		server.BIOSVersion = known(bios.Version)
	}
	return server
}

// known replaces ghw's word for an unknown value by "".
func known(value string) string {
	if value == util.UNKNOWN {
		return ""
	}
	return value
}

// ServerFiles names the files that ServerIn reads.
const ServerFiles = "sys/class/dmi/id/{sys_vendor,product_name,bios_version}"

// ServerIn describes a captured machine by its DMI files. ghw cannot, since it reads only folders on disk.
func ServerIn(files fs.FS) Server {
	read := func(name string) string {
		value, _ := fs.ReadFile(files, "sys/class/dmi/id/"+name)
		return strings.TrimSpace(string(value))
	}
	return Server{Model: modelName(read("sys_vendor"), read("product_name")), BIOSVersion: read("bios_version")}
}

// modelName puts the vendor before a product's name, unless the name is unknown or starts with the vendor already.
func modelName(vendor, product string) string {
	if product == "" || strings.HasPrefix(product, vendor) {
		return product
	}
	return vendor + " " + product
}
