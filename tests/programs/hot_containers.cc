// A large vector and a map of small nodes, both hot.

#include <cstdio>
#include <map>
#include <new>
#include <vector>

int main()
{
    try {
        std::printf("%p\n", ::operator new(~0ul >> 2));
    } catch (const std::bad_alloc &) {
    }
    std::vector<long> table(2 << 20); // vector
    std::map<long, long> nodes;
    unsigned long state = 1;
    for (int step = 0; step < 100000; step++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        table[(state >> 33) % table.size()]++;
        nodes[state >> 20]++; // map
    }
    return nodes.size() < 1000 || table[0] > 1000;
}
