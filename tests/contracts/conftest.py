from web.conftest import migrated_file, new_stage, stage  # noqa: F401
