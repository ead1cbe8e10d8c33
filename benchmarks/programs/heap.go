// Fills a heap with small slices, gives half back to the kernel, refills it, and reads at random.
// With READ_ONCE set, it reads each slice once, in order. Usage: heap MIB
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
)

var state uint64 = 1

func next() uint64 {
	state = state*6364136223846793005 + 1442695040888963407
	return state >> 33
}

func newBlock() []uint64 {
	block := make([]uint64, 2+next()%128)
	// Adding shows memory that was not zero.
	block[1] += next()
	return block
}

func main() {
	size, _ := strconv.Atoi(os.Args[1])
	table := make([][]uint64, size<<20/560)
	for index := range table {
		table[index] = newBlock()
	}
	half := table[len(table)/2:]
	for index := range half {
		half[index] = nil
	}
	debug.FreeOSMemory()
	for index := range half {
		half[index] = newBlock()
	}
	var sum uint64
	if os.Getenv("READ_ONCE") != "" {
		for _, block := range table {
			sum += block[1]
		}
	} else {
		for step := 0; step < 8*len(table); step++ {
			sum += table[(next()+sum)%uint64(len(table))][1]
		}
	}
	fmt.Println(sum)
}
