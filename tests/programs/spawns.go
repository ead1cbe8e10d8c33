// Starts a program many times from goroutines, whose stacks are small, and maps memory meanwhile.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

func main() {
	results := make(chan error)
	for index := 0; index < 50; index++ {
		go func() {
			memory, _ := syscall.Mmap(-1, 0, 1<<16, 3, syscall.MAP_PRIVATE|syscall.MAP_ANON)
			memory[100]++
			syscall.Munmap(memory)
			results <- exec.Command(os.Args[1]).Run()
		}()
	}
	failures := 0
	for index := 0; index < 50; index++ {
		if <-results != nil {
			failures++
		}
	}
	fmt.Println(failures, exec.Command("/dev/null").Run())
}
