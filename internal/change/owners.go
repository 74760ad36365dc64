package change

// Owners are stored in journals, so these spellings stay.

// LabOwner owns what `hydra up` does for a lab.
func LabOwner(name string) string { return "lab " + name }

// PFOwner owns what `hydra vf` does to a PF.
func PFOwner(address string) string { return "vf " + address }

// AttachOwner owns what `hydra vm attach` does for one device.
func AttachOwner(domain, address string) string { return AnyAttachOwner + domain + "/" + address }

// AnyAttachOwner is how every AttachOwner starts.
const AnyAttachOwner = "vm "

// SoftRDMAOwner owns what `hydra softroce` does on an interface.
func SoftRDMAOwner(netdev string) string { return "softroce " + netdev }

// FirmwareOwner owns a firmware setting until it has been read back.
func FirmwareOwner(address string) string { return "firmware " + address }

// DoctorOwner owns what `hydra doctor --fix` does.
const DoctorOwner = "doctor"
