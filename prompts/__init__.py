"""From study files to items: factors, templates, sampling and the readers of users' files."""
