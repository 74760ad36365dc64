// Package gpudirect measures RDMA between two endpoints and says what the
// figure proves. SoftRoCE or host memory is never reported as GPUDirect.
package gpudirect
