// One launch on the CPU, as cpu.py packs it. cpu_compiler.py defines the limits.

typedef struct Launch {
    // `hashfleet_run_groups` of the kernel's own library.
    void (*run_groups)(struct Launch *launch, char *stacks);
    void (*kernel)(void);
    unsigned long groups, group_size, next_group, stack_word_count;
    unsigned long register_words[6], stack_words[MAX_STACK_WORDS];
} Launch;
