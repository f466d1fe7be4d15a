pkg_check_modules(engine_libraries REQUIRED IMPORTED_TARGET hiredis jansson libcurl>=7.68)

add_library(engines OBJECT
    engine.c names.c network.c secret_file.c url.c
    redis.c redis_address.c redis_blobs.c redis_cells.c redis_link.c redis_reader.c redis_refusal.c
    s3.c s3_address.c s3_blobs.c s3_cells.c s3_client.c s3_refusal.c s3_response.c s3_xml.c
    aws_credentials.c aws_keyring.c aws_process.c aws_signature.c)
target_link_libraries(engines PUBLIC proto PkgConfig::engine_libraries)
