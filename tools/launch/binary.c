/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "launch/binary.h"
#include "tool.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIBRARIES_MAX 512

struct walk {
	struct node {
		struct binary binary;
		const char *name;
		const struct node *parent;
	} nodes[LIBRARIES_MAX];
	size_t count;
	struct binary cache;
};

/* Opening a device or a FIFO can have effects, so only plain files are. */
static bool map_file(struct binary *file, const char *path)
{
	struct stat status;
	void *bytes;
	int fd;

	if (stat(path, &status) || !S_ISREG(status.st_mode))
		return false;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	close(fd);
	if (bytes == MAP_FAILED)
		return false;
	*file = (struct binary){.bytes = bytes, .size = status.st_size};
	return true;
}

/* Copies entry index of the table at offset, if the file holds all of it. */
static bool read_entry(const struct binary *binary, uint64_t offset,
		       size_t index, void *entry, size_t size)
{
	if (offset > binary->size || index >= (binary->size - offset) / size)
		return false;
	memcpy(entry, binary->bytes + offset + index * size, size);
	return true;
}

static const char *string_at(const struct binary *binary, uint64_t offset)
{
	if (offset >= binary->size ||
	    !memchr(binary->bytes + offset, '\0', binary->size - offset))
		return NULL;
	return binary->bytes + offset;
}

static void binary_close(struct binary *binary)
{
	if (binary->bytes)
		munmap((void *) binary->bytes, binary->size);
	free(binary->path);
	*binary = (struct binary){0};
}

/* Returns false unless path is a 64-bit ELF file. */
static bool binary_open(struct binary *binary, const char *path)
{
	Elf64_Ehdr *header = &binary->header;

	if (!map_file(binary, path))
		return false;
	if (read_entry(binary, 0, 0, header, sizeof(*header)) &&
	    !memcmp(header->e_ident, ELFMAG, SELFMAG) &&
	    header->e_ident[EI_CLASS] == ELFCLASS64)
		binary->path = realpath(path, NULL);
	if (binary->path)
		return true;
	binary_close(binary);
	return false;
}

static bool read_section(const struct binary *binary, size_t index,
			 Elf64_Shdr *section)
{
	return index < binary->header.e_shnum &&
	       read_entry(binary, binary->header.e_shoff, index, section,
			  sizeof(*section));
}

/* Finds the section of a type, and the one that holds its names. */
static bool find_table(const struct binary *binary, uint32_t type,
		       Elf64_Shdr *table, Elf64_Shdr *names)
{
	for (size_t i = 0; read_section(binary, i, table); i++) {
		if (table->sh_type == type)
			return read_section(binary, table->sh_link, names);
	}
	return false;
}

static bool read_row(const struct binary *binary, const Elf64_Shdr *table,
		     size_t index, void *row, size_t size)
{
	return index < table->sh_size / size &&
	       read_entry(binary, table->sh_offset, index, row, size);
}

const char *binary_string(const struct binary *binary, const char *symbol)
{
	Elf64_Shdr table, names, home;
	const char *name;
	Elf64_Sym row;

	if (!find_table(binary, SHT_DYNSYM, &table, &names))
		return NULL;
	for (size_t i = 0; read_row(binary, &table, i, &row, sizeof(row));
	     i++) {
		name = string_at(binary, names.sh_offset + row.st_name);
		if (name && !strcmp(name, symbol) &&
		    read_section(binary, row.st_shndx, &home) &&
		    home.sh_type == SHT_PROGBITS)
			return string_at(binary, home.sh_offset + row.st_value -
							 home.sh_addr);
	}
	return NULL;
}

/* The text of the dynamic entry with this tag that follows skip others. */
static const char *dynamic_text(const struct binary *binary, int64_t tag,
				size_t skip)
{
	Elf64_Shdr table, names;
	Elf64_Dyn row;

	if (!find_table(binary, SHT_DYNAMIC, &table, &names))
		return NULL;
	for (size_t i = 0; read_row(binary, &table, i, &row, sizeof(row));
	     i++) {
		if (row.d_tag == tag && !skip--)
			return string_at(binary,
					 names.sh_offset + row.d_un.d_val);
	}
	return NULL;
}

/* Makes path the next node, if it is for the program's processor. */
static bool add_file(struct walk *walk, const char *path)
{
	struct binary *binary = &walk->nodes[walk->count].binary;

	if (!binary_open(binary, path))
		return false;
	if (binary->header.e_machine != walk->nodes->binary.header.e_machine) {
		binary_close(binary);
		return false;
	}
	walk->count++;
	return true;
}

static char *expand_origin(const char *path, const struct binary *owner)
{
	static const char *const marks[] = {"$ORIGIN", "${ORIGIN}"};

	for (size_t i = 0; owner && i < count_of(marks); i++) {
		if (!strncmp(path, marks[i], strlen(marks[i])))
			return tool_format(
				"%.*s%s",
				(int) (basename(owner->path) - owner->path),
				owner->path, path + strlen(marks[i]));
	}
	return tool_format("%s", path);
}

static bool add_from_folders(struct walk *walk, const char *name,
			     const char *folders, const struct binary *owner)
{
	char *pattern, *path;
	bool found = false;
	int len;

	while (folders && *folders && !found) {
		len = (int) strcspn(folders, ":");
		pattern = tool_format("%.*s/%s", len ? len : 1,
				      len ? folders : ".", name);
		path = expand_origin(pattern, owner);
		found = add_file(walk, path);
		free(path);
		free(pattern);
		folders += len + (folders[len] == ':');
	}
	return found;
}

/* In each of its formats, the loader's cache holds the paths as strings. */
static bool add_from_cache(struct walk *walk, const char *name)
{
	const char *text;

	for (size_t at = 0; (text = string_at(&walk->cache, at));
	     at += strlen(text) + 1) {
		if (*text == '/' && !strcmp(basename(text), name) &&
		    add_file(walk, text))
			return true;
	}
	return false;
}

/* The order is that of ld.so(8). */
static bool add_library(struct walk *walk, const struct node *user,
			const char *name)
{
	const char *runpath = dynamic_text(&user->binary, DT_RUNPATH, 0);

	if (strchr(name, '/'))
		return add_file(walk, name);
	for (const struct node *at = user; at && !runpath; at = at->parent) {
		if (add_from_folders(walk, name,
				     dynamic_text(&at->binary, DT_RPATH, 0),
				     &at->binary))
			return true;
	}
	return add_from_folders(walk, name, getenv("LD_LIBRARY_PATH"),
				&walk->nodes->binary) ||
	       add_from_folders(walk, name, runpath, &user->binary) ||
	       add_from_cache(walk, name);
}

static bool has_library(const struct walk *walk, const char *name)
{
	for (size_t i = 1; i < walk->count; i++) {
		if (!strcmp(walk->nodes[i].name, name))
			return true;
	}
	return false;
}

static void add_libraries(struct walk *walk, const struct node *user)
{
	struct node *next;
	const char *name;

	for (size_t i = 0; walk->count < LIBRARIES_MAX &&
			   (name = dynamic_text(&user->binary, DT_NEEDED, i));
	     i++) {
		next = &walk->nodes[walk->count];
		if (!has_library(walk, name) && add_library(walk, user, name)) {
			next->name = name;
			next->parent = user;
		}
	}
}

/* Launchers also look for a program in the current folder. */
static void add_program(struct walk *walk, const char *name)
{
	if (strchr(name, '/') ||
	    !add_from_folders(walk, name, getenv("PATH"), NULL))
		add_file(walk, name);
}

void binary_walk(const char *name,
		 bool (*visit)(const struct binary *binary, void *arg),
		 void *arg)
{
	struct walk *walk = tool_calloc(1, sizeof(*walk));

	map_file(&walk->cache, "/etc/ld.so.cache");
	add_program(walk, name);
	for (size_t i = 0;
	     i < walk->count && !visit(&walk->nodes[i].binary, arg); i++)
		add_libraries(walk, &walk->nodes[i]);
	for (size_t i = 0; i < walk->count; i++)
		binary_close(&walk->nodes[i].binary);
	binary_close(&walk->cache);
	free(walk);
}
