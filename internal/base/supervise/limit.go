package supervise

// OutputLimit is how many bytes are kept of each output stream of a command in a guest. It is the limit of
// QEMU's guest agent, and hydra applies it over ssh too.
const OutputLimit = 16 << 20
